// The product of prepacked.h, and its kernel for the formats of ops/prepacked.py.
//
// A few rows read each weight from memory once and do little with it, so the next block is fetched while this one is
// multiplied. In float32 the sums have the order of product.c, and so the same bits.
#include "prepacked.h"

#define TASK_ROWS 144
#define TASK_TERMS (64 * 1024)
#define FEW_ROWS 8
#define STREAMS 3  // a core reads more from several places at once than from one

static void convert_row(const PrepackedProduct *job, long row) {
    long size = job->x->width;
    const float *from = job->x->values + row * size;
    float *to = job->left + row * job->words, *rotated;
    if (job->format->precision == BFLOAT16) row_to_bfloat16(from, size, to);
    else if (!job->format->rotated) job->ranges[row] = row_to_codes(from, size, 255, (int8_t *)to);
    else if ((rotated = thread_scratch(4 * job->words))) {
        rotate_row(from, size, rotated);
        job->ranges[row] = row_to_codes(rotated, 4 * job->words, HIGHEST_ROTATED_CODE, (int8_t *)to);
    }
}

static void convert_span(const PrepackedProduct *job, long span) {
    EACH_ROW(row, span, job->x->rows, job->x->width) convert_row(job, row);
}

static long depth_step(const PrepackedProduct *job) {
    return job->format->precision == INT8 ? job->words : CEIL_DIV(job->words, CEIL_DIV(job->words, BLOCK_DEPTH));
}

// The only row against `streams` panels, which lie `apart` panels from each other.
INLINE void stream_panels(const PrepackedProduct *job, const Precision precision, const int streams, long panel,
                          long apart) {
    const int each = precision == INT8 ? MAX(NARROW_WORDS, 1) : 1;
    const long words = job->words, step = depth_step(job);
    for (long first = 0; first < words; first += step) {
        Vec sums[STREAMS][TILE_VECTORS] = {0};
        for (long word = first, end = MIN(first + step, words); word < end; word += each)
            UNROLLED(int stream = 0; stream < streams; stream++) {
                const Vec *right =
                    (const Vec *)(job->panels->values + ((panel + stream * apart) * words + word) * PANEL);
                UNROLLED(int v = 0; v < TILE_VECTORS; v++)
                    sums[stream][v] = add_words(precision, sums[stream][v], job->left + word, right + v);
            }
        UNROLLED(int stream = 0; stream < streams; stream++) {
            Tile tile = {job, .column = (panel + stream * apart) * PANEL, .first = first};
            store_tile(&tile, precision, 1, sums + stream);
        }
    }
}

INLINE void stream_part(const PrepackedProduct *job, const Precision precision, long number) {
    long panels = job->panels->shape[0], first = panels * number / job->across;
    long end = panels * (number + 1) / job->across, apart = (end - first) / STREAMS;
    for (long panel = first; panel < first + apart; panel++) stream_panels(job, precision, STREAMS, panel, apart);
    for (long panel = first + STREAMS * apart; panel < end; panel++) stream_panels(job, precision, 1, panel, 0);
}

static void multiply_one_row(const PrepackedProduct *job, long number) {
    if (job->format->precision == FLOAT32) stream_part(job, FLOAT32, number);
    else if (job->format->precision == BFLOAT16) stream_part(job, BFLOAT16, number);
    else stream_part(job, INT8, number);
}

static void multiply_part(const PrepackedProduct *job, long number) {
    long rows = job->x->rows, panels = job->panels->shape[0], stored = job->panels->shape[1];
    long down = number / job->across, across = number % job->across;
    long top = rows * down / job->down, height = rows * (down + 1) / job->down - top;
    long first_panel = panels * across / job->across, end_panel = panels * (across + 1) / job->across;
    const PanelFormat *format = job->format;
    long tiles = CEIL_DIV(height, format->tile_rows);
    long step = depth_step(job);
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
                // Each prefetch of an unmapped page walks the page tables, which can triple a small product's time.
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
    long tasks_each = x->rows <= FEW_ROWS ? 1 : 2;  // each task starts with none of its weights on their way
    long wanted = MIN(tasks_each * thread_count(), CEIL_DIV(MAX(x->rows, FEW_ROWS) * y->width * job.words, TASK_TERMS));
    long count = panels->shape[0];
    if (x->rows == 1 && !format->expand) {
        job.across = MIN(wanted, count);
        if (format->precision != FLOAT32) convert_row(&job, 0);
        parallel(job.across, multiply_one_row, &job);
        return;
    }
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
    {INT8, int8_tiles, INT8_TILE_ROWS, 1, .rotated = true},
};

KERNEL(prepacked_dense, Floats x, Floats panels, Floats columns, Ints precision, Floats bias, Floats y) {
    multiply_prepacked(&formats[*precision->values], x, panels, columns, bias, y);
}

// What Python must know of this build, as `ProductFacts` in ops/precision.py.
KERNEL(describe_products, Ints facts) {
    facts->values[0] = PANEL, facts->values[1] = NATIVE_BFLOAT16, facts->values[2] = NATIVE_INT8;
    facts->values[3] = ROTATED, facts->values[4] = HIGHEST_ROTATED_CODE;
}
