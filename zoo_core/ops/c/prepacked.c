// A dense layer for prediction, whose weight ops/prepacked.py has laid out once as (panels, words, PANEL).
//
// One request reads each weight from memory once and does little with it, so the next block is fetched while this one
// is multiplied. In float32 the sums have the order of product.c, and so the same bits.
#include "words.h"

#define TASK_ROWS 144
#define TASK_TERMS (128 * 1024)

typedef struct {
    float step, zero;  // a value is step * (code - zero)
} Range;

typedef struct {
    Floats x, panels, columns, y;  // `columns` has each output's scale, and then each output's sum of codes
    Precision precision;
    const float *bias;
    float *left;  // the rows of x as words
    Range *ranges;
    long words, down, across;
} Job;

// Each row has a range of its own, so that its result does not depend on its batch.
static Range row_to_int8(const float *row, long size, int8_t *codes) {
    Vec low = {0}, high = {0}, broken = {0};
    EACH_VECTOR(at, n, size) {
        Vec values = load(row + at, n);
        low = at_most(low, values), high = at_least(high, values), broken += 0.f * values;
    }
    float least = -largest_of(-low), step = MAX((largest_of(high) - least) / 255, 1e-30f), inverse = 1 / step;
    float zero = ROUNDER - (least * inverse + ROUNDER), lowest = ROUNDER - zero;
    EACH_VECTOR(at, n, size) {
        Vec rounded = clamp(load(row + at, n) * inverse + ROUNDER, lowest, lowest + 255);
        store_lowest_bytes(codes + at, (Bits)(rounded + zero));
    }
    return (Range){step + sum_of(broken), zero};
}

static void convert_row(const Job *job, long row) {
    const float *from = job->x->values + row * job->x->width;
    float *to = job->left + row * job->words;
    if (job->precision == BFLOAT16) row_to_bfloat16(from, job->x->width, to);
    else job->ranges[row] = row_to_int8(from, job->x->width, (int8_t *)to);
}

static void convert_span(const Job *job, long span) {
    EACH_ROW(row, span, job->x->rows, job->x->width) convert_row(job, row);
}

typedef struct {
    const Job *job;
    const float *block;
    const char *ahead;  // this tile's part of the next block, to be fetched `stride` bytes for each word of depth
    long stride, row, column, first, depth;
} Tile;

INLINE void fill_tile(const Tile *tile, const Precision precision, const int height) {
    const Job *job = tile->job;
    const long words = job->words, outputs = job->y->width, stride = tile->stride;
    const float *left = job->left + tile->row * words + tile->first, *block = tile->block;
    const char *ahead = tile->ahead;
    float *y = job->y->values + tile->row * outputs + tile->column;
    Vec totals[TILE_ROWS][TILE_VECTORS];
    UNROLLED(int r = 0; r < height; r++)
        UNROLLED(int v = 0; v < TILE_VECTORS; v++)
            totals[r][v] = splat(0), __builtin_prefetch(y + r * outputs + v * LANES, 1);
    const float *last = left + tile->depth;
    do {
        Vec sums[TILE_ROWS][TILE_VECTORS] = {0};
        const float *end = precision == TERNARY ? left + MIN(TERNARY_WORDS, last - left) : last;
#if NARROW_WORDS
        for (; precision == INT8 && left < end; left += NARROW_WORDS, block += NARROW_WORDS * PANEL) {
            UNROLLED(int word = 0; word < NARROW_WORDS; word++) __builtin_prefetch(ahead, 0, 2), ahead += stride;
            UNROLLED(int r = 0; r < height; r++)
                UNROLLED(int v = 0; v < TILE_VECTORS; v++) {
                    const Vec *right = (const Vec *)block + v;
                    Vec narrow = narrow_products(splat_word(left + r * words), *right);
                    UNROLLED(int word = 1; word < NARROW_WORDS; word++)
                        narrow =
                            add_int8_products(narrow, splat_word(left + r * words + word), right[word * TILE_VECTORS]);
                    sums[r][v] = add_widened(sums[r][v], narrow);
                }
        }
#endif
        for (; left < end; left++, block += PANEL, ahead += stride) {
            Vec right[TILE_VECTORS];
            UNROLLED(int v = 0; v < TILE_VECTORS; v++) right[v] = *(const Vec *)(block + v * LANES);
            __builtin_prefetch(ahead, 0, 2);
            UNROLLED(int r = 0; r < height; r++) {
                Vec word = splat_word(left + r * words);
                UNROLLED(int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = add_products(precision, sums[r][v], word, right[v]);
            }
        }
        UNROLLED(int r = 0; r < height; r++)
            UNROLLED(int v = 0; v < TILE_VECTORS; v++)
                totals[r][v] = precision == TERNARY ? add_widened(totals[r][v], sums[r][v]) : sums[r][v];
    } while (precision == TERNARY && left < last);
    EACH_VECTOR(at, n, MIN(PANEL, outputs - tile->column)) {
        long column = tile->column + at;
        Vec bias = job->bias ? load(job->bias + column, n) : splat(0), scale = {0}, code_sum = {0};
        if (precision >= INT8)
            scale = load(job->columns->values + column, n), code_sum = load(job->columns->values + outputs + column, n);
        for (int r = 0; r < height; r++) {
            Vec total = totals[r][at / LANES];
            if (precision >= INT8) {
                Range range = job->ranges[tile->row + r];
                Words centred =
                    (Words)total - (uint32_t)(int)range.zero * (Words) __builtin_convertvector(code_sum, Bits);
                total = __builtin_convertvector((Bits)centred, Vec) * (scale * range.step);
            }
            store(y + r * outputs + at, n, (tile->first ? load(y + r * outputs + at, n) : bias) + total);
        }
    }
}

#define TILE(precision, height) \
    static void precision##_##height(const Tile *tile) { fill_tile(tile, precision, height); }
#define TILES(p) TILE(p, 1) TILE(p, 2) TILE(p, 3) TILE(p, 4) TILE(p, 5) TILE(p, 6)
#define NAMES(p) {p##_1, p##_2, p##_3, p##_4, p##_5, p##_6}
TILES(FLOAT32)
TILES(BFLOAT16)
TILES(INT8)
TILES(TERNARY)
static void (*const tiles_by_height[][TILE_ROWS])(const Tile *) = {NAMES(FLOAT32), NAMES(BFLOAT16), NAMES(INT8),
                                                                   NAMES(TERNARY)};

// A byte holds the signs, plus 1, that the same byte of four successive words would have.
static void widen_ternary(const float *from, long words, float *to) {
    typedef int8_t Signs __attribute__((vector_size(4 * LANES)));
    for (long word = 0; word < words; word += 4, from += PANEL, to += 4 * PANEL)
        UNROLLED(int v = 0; v < TILE_VECTORS; v++) {
            Words codes = *(const Words *)(from + v * LANES);
            UNROLLED(int part = 0; part < 4; part++)
                *(Signs *)(to + part * PANEL + v * LANES) = (Signs)(codes >> 2 * part & 0x03030303) - 1;
        }
}

static void multiply_part(const Job *job, long number) {
    long rows = job->x->rows, panels = job->panels->shape[0], stored = job->panels->shape[1];
    long down = number / job->across, across = number % job->across;
    long top = rows * down / job->down, height = rows * (down + 1) / job->down - top;
    long first_panel = panels * across / job->across, end_panel = panels * (across + 1) / job->across;
    bool integers = job->precision >= INT8;
    long tiles = CEIL_DIV(height, job->precision == INT8 ? INT8_TILE_ROWS : TILE_ROWS);
    long step = integers ? job->words : CEIL_DIV(job->words, CEIL_DIV(job->words, BLOCK_DEPTH));
    float *wide = job->precision == TERNARY ? own_scratch(job->words * PANEL) : NULL;
    if (job->precision == TERNARY && !wide) return;
    if (job->precision != FLOAT32 && job->across == 1)  // no other task needs these rows
        for (long row = top; row < top + height; row++) convert_row(job, row);
    Tile tile = {job, .stride = MIN(CEIL_DIV(PANEL * (wide ? 1 : 4), tiles), 64)};
    for (tile.first = 0; tile.first < job->words; tile.first += step)
        for (long panel = first_panel; panel < end_panel; panel++) {
            tile.depth = MIN(step, job->words - tile.first), tile.column = panel * PANEL;
            tile.block = job->panels->values + (panel * stored + tile.first) * PANEL;
            bool turns = panel + 1 == end_panel && tile.first + step < job->words;
            tile.ahead = (const char *)(tile.block + (turns ? (first_panel - panel) * stored + step : stored) * PANEL);
            if (wide) widen_ternary(tile.block, job->words, wide), tile.block = wide;
            for (long at = 0; at < tiles; at++, tile.ahead += tile.depth * tile.stride) {
                tile.row = top + height * at / tiles;
                tiles_by_height[job->precision][top + height * (at + 1) / tiles - tile.row - 1](&tile);
            }
        }
}

// `bias` may be empty.
KERNEL(prepacked_dense, Floats x, Floats panels, Floats columns, Ints precision, Floats bias, Floats y) {
    Job job = {x, panels, columns, y, *precision->values, bias->size ? bias->values : NULL, x->values};
    job.words = panels->shape[1] * (job.precision == TERNARY ? 4 : 1);
    if (job.precision != FLOAT32) {
        if (!(job.left = shared_scratch(x->rows * (job.words + 2)))) return;
        job.ranges = (Range *)(job.left + x->rows * job.words);
    }
    long wanted = MIN(2 * thread_count(), CEIL_DIV(MAX(x->rows, 8) * y->width * job.words, TASK_TERMS));
    long count = panels->shape[0];
    job.down = CEIL_DIV(x->rows, TASK_ROWS);
    job.across = MIN(CEIL_DIV(wanted, job.down), count);
    if (job.down == 1 && count % job.across && count < 4 * job.across) job.across = count;  // equal parts
    while (job.down > 1 && job.down * job.across % thread_count()) job.down++;
    job.down = MIN(job.down, x->rows);
    if (job.precision != FLOAT32 && job.across > 1) parallel(spans(x->rows, x->width), convert_span, &job);
    parallel(job.down * job.across, multiply_part, &job);
}

// What Python must know of this build, as `Products` in ops/precision.py.
KERNEL(describe_products, Ints facts) {
    facts->values[0] = PANEL, facts->values[1] = NATIVE_BFLOAT16, facts->values[2] = NATIVE_INT8;
    facts->values[3] = NARROW_WORDS;
}
