// The product of prepacked.h, and its kernel for the formats of ops/prepacked.py.
//
// One request reads each weight from memory once and does little with it, so the next block is fetched while this one
// is multiplied. In float32 the sums have the order of product.c, and so the same bits.
#include "prepacked.h"

#define TASK_ROWS 144
#define TASK_TERMS (128 * 1024)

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

static void convert_row(const PrepackedProduct *job, long row) {
    const float *from = job->x->values + row * job->x->width;
    float *to = job->left + row * job->words;
    if (job->format->precision == BFLOAT16) row_to_bfloat16(from, job->x->width, to);
    else job->ranges[row] = row_to_int8(from, job->x->width, (int8_t *)to);
}

static void convert_span(const PrepackedProduct *job, long span) {
    EACH_ROW(row, span, job->x->rows, job->x->width) convert_row(job, row);
}

static void multiply_part(const PrepackedProduct *job, long number) {
    long rows = job->x->rows, panels = job->panels->shape[0], stored = job->panels->shape[1];
    long down = number / job->across, across = number % job->across;
    long top = rows * down / job->down, height = rows * (down + 1) / job->down - top;
    long first_panel = panels * across / job->across, end_panel = panels * (across + 1) / job->across;
    const PanelFormat *format = job->format;
    long tiles = CEIL_DIV(height, format->tile_rows);
    long step = format->precision == INT8 ? job->words : CEIL_DIV(job->words, CEIL_DIV(job->words, BLOCK_DEPTH));
    float *wide = format->expand ? thread_scratch(job->words * PANEL) : NULL;
    if (format->expand && !wide) return;
    if (format->precision != FLOAT32 && job->across == 1)  // no other task needs these rows
        for (long row = top; row < top + height; row++) convert_row(job, row);
    const char *end = (const char *)(job->panels->values + job->panels->size);
    Tile tile = {job, .stride = MIN(CEIL_DIV(PANEL * 4 / format->expansion, tiles), 64)};
    for (tile.first = 0; tile.first < job->words; tile.first += step)
        for (long panel = first_panel; panel < end_panel; panel++) {
            tile.depth = MIN(step, job->words - tile.first), tile.column = panel * PANEL;
            tile.block = job->panels->values + (panel * stored + tile.first) * PANEL;
            bool turns = panel + 1 == end_panel && tile.first + step < job->words;
            tile.ahead = (const char *)(tile.block + (turns ? (first_panel - panel) * stored + step : stored) * PANEL);
            if (wide) format->expand(tile.block, job->words, wide), tile.block = wide;
            for (long at = 0; at < tiles; at++, tile.ahead += tile.depth * tile.stride) {
                // Each prefetch of an unmapped page walks the page tables, which can triple the time of a small product.
                tile.ahead = MIN(tile.ahead, end - tile.depth * tile.stride);
                tile.row = top + height * at / tiles;
                format->tiles[top + height * (at + 1) / tiles - tile.row - 1](&tile);
            }
        }
}

void multiply_prepacked(const PanelFormat *format, Floats x, Floats panels, Floats columns, Floats bias, Floats y) {
    PrepackedProduct job = {format, x, panels, columns, y, bias->size ? bias->values : NULL, x->values};
    job.words = panels->shape[1] * format->expansion;
    if (format->precision != FLOAT32) {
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
    if (format->precision != FLOAT32 && job.across > 1) parallel(spans(x->rows, x->width), convert_span, &job);
    parallel(job.down * job.across, multiply_part, &job);
}

DEFINE_TILES(float32_tiles, FLOAT32, 0);
DEFINE_TILES(bfloat16_tiles, BFLOAT16, 0);
DEFINE_TILES(int8_tiles, INT8, 0);
static const PanelFormat formats[] = {
    {FLOAT32, float32_tiles, TILE_ROWS, 1},
    {BFLOAT16, bfloat16_tiles, TILE_ROWS, 1},
    {INT8, int8_tiles, INT8_TILE_ROWS, 1},
};

KERNEL(prepacked_dense, Floats x, Floats panels, Floats columns, Ints precision, Floats bias, Floats y) {
    multiply_prepacked(&formats[*precision->values], x, panels, columns, bias, y);
}

// What Python must know of this build, as `ProductFacts` in ops/precision.py.
KERNEL(describe_products, Ints facts) {
    facts->values[0] = PANEL, facts->values[1] = NATIVE_BFLOAT16, facts->values[2] = NATIVE_INT8;
    facts->values[3] = NARROW_WORDS;
}
