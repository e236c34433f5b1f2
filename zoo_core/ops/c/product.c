// The matrix product, for use inside other kernels.
//
// A block of b is packed into panels that stay in the second-level cache. Six rows of a stay in the first, and meet one
// panel at a time in registers. Each value of c sums its terms in one order, wherever its row stands.
//
// In bfloat16 both sides are rounded as they are packed, to words of two values. Sums and results stay float32.
#include "words.h"

#define BLOCK_WIDTH 192
#define BLOCK_ROWS 48
#define MOST_MORE 64                     // the greatest depth of a further term that shares a tile's pass
#define PANEL_IS_ONE_LINE (PANEL <= 16)  // then it pays to fetch the panel ahead, and not the next rows of a

static bool in_bfloat16;

// For all later products, but those with a packed b. Python's lock on the engine guards it.
void use_bfloat16(bool wanted) { in_bfloat16 = wanted; }

typedef float Four __attribute__((vector_size(16), aligned(4)));
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

INLINE void transpose_four(const float *from, long stride, float *to) {
    Four a = *(Four *)from, b = *(Four *)(from + stride);
    Four c = *(Four *)(from + 2 * stride), d = *(Four *)(from + 3 * stride);
    Four low_ab = SHUFFLE(a, b, 0, 4, 1, 5), high_ab = SHUFFLE(a, b, 2, 6, 3, 7);
    Four low_cd = SHUFFLE(c, d, 0, 4, 1, 5), high_cd = SHUFFLE(c, d, 2, 6, 3, 7);
    *(Four *)to = SHUFFLE(low_ab, low_cd, 0, 1, 4, 5);
    *(Four *)(to + PANEL) = SHUFFLE(low_ab, low_cd, 2, 3, 6, 7);
    *(Four *)(to + 2 * PANEL) = SHUFFLE(high_ab, high_cd, 0, 1, 4, 5);
    *(Four *)(to + 3 * PANEL) = SHUFFLE(high_ab, high_cd, 2, 3, 6, 7);
}

long packed_size(long k, long n) { return k * CEIL_DIV(n, PANEL) * PANEL; }

// To (panels, k, PANEL), filled up with zeros.
void pack_right(Matrix b, long k, long n, float *to) {
    if (n % PANEL) memset(to + n / PANEL * PANEL * k, 0, sizeof(float) * k * PANEL);
    if (b.column == 1) {
        for (long i = 0; i < k; i++)
            EACH_VECTOR(j, left, n) {
                if (j % 16 == 0) __builtin_prefetch(b.values + (i + 4) * b.row + j);
                store(to + (j / PANEL * k + i) * PANEL + j % PANEL, LANES, load(b.values + i * b.row + j, left));
            }
        return;
    }
    for (long j = 0; j < n; j += 4) {
        const float *from = b.values + j * b.column;
        float *columns = to + j / PANEL * PANEL * k + j % PANEL;
        long i = 0;
        for (; j + 4 <= n && i + 4 <= k; i += 4) {
            __builtin_prefetch(from + (8 + i / 4 % 4) * b.column + i);
            transpose_four(from + i, b.column, columns + i * PANEL);
        }
        for (; i < k; i++)
            for (long more = 0; more < MIN(4, n - j); more++) columns[i * PANEL + more] = from[more * b.column + i];
    }
}

// The same in words of two rows each, for a b of at most BLOCK_DEPTH such words.
static void pack_right_in_pairs(Matrix b, long k, long n, float *to) {
    long words = CEIL_DIV(k, 2);
    if (b.column != 1) {
        float columns[PANEL * BLOCK_DEPTH];
        for (long left = 0; left < n; left += PANEL) {
            long width = MIN(PANEL, n - left);
            for (long j = 0; j < width; j++) row_to_bfloat16(b.values + (left + j) * b.column, k, columns + j * words);
            pack_right(transposed(columns, words), words, width, to + left * words);
        }
        return;
    }
    if (n % PANEL) memset(to + n / PANEL * PANEL * words, 0, sizeof(float) * words * PANEL);
    for (long i = 0; i < words; i++)
        EACH_VECTOR(j, left, n) {
            const float *from = b.values + 2 * i * b.row + j;
            __builtin_prefetch(from + 8 * b.row), __builtin_prefetch(from + 9 * b.row);
            Vec both = pair_lanes(load(from, left), 2 * i + 1 < k ? load(from + b.row, left) : splat(0));
            store(to + (j / PANEL * words + i) * PANEL + j % PANEL, LANES, both);
        }
}

typedef struct {
    const float *rows[TILE_ROWS], *panel, *start;  // c begins as `start`, whose rows are `start_row` apart, or as 0
    float *c;
    long depth, height, width, c_row, start_row;
    long step;  // between the values of a row
    const float *more_rows[TILE_ROWS], *more_panel;
    long more_depth;
} Tile;

INLINE void add_terms(Vec sums[][TILE_VECTORS], const float *const rows[], const float *panel, long depth,
                      const Precision precision, const int vectors, const long step) {
#pragma GCC unroll 4
    for (long i = 0; i < depth; i++, panel += PANEL) {
        Vec right[TILE_VECTORS];
        if (PANEL_IS_ONE_LINE) __builtin_prefetch(panel + 8 * PANEL);
        UNROLLED(int v = 0; v < vectors; v++) right[v] = *(const Vec *)(panel + v * LANES);
        UNROLLED(int r = 0; r < TILE_ROWS; r++) {
            Vec left = splat_word(rows[r] + i * step);
            UNROLLED(int v = 0; v < vectors; v++) sums[r][v] = add_products(precision, sums[r][v], left, right[v]);
        }
    }
}

INLINE void fill_tile(const Tile *tile, const Precision precision, const int vectors, const long step) {
    Vec sums[TILE_ROWS][TILE_VECTORS] = {0};
    UNROLLED(int r = 0; r < TILE_ROWS; r++)
        for (int line = 0; line <= vectors * LANES; line += 16) __builtin_prefetch(tile->c + r * tile->c_row + line, 1);
    add_terms(sums, tile->rows, tile->panel, tile->depth, precision, vectors, step);
    if (precision == FLOAT32) add_terms(sums, tile->more_rows, tile->more_panel, tile->more_depth, FLOAT32, vectors, 1);
    UNROLLED(int r = 0; r < TILE_ROWS; r++)
        UNROLLED(int v = 0; v < vectors; v++) {
            long n = tile->width - v * LANES;
            if (r >= tile->height || n <= 0) continue;
            Vec start = tile->start ? load(tile->start + r * tile->start_row + v * LANES, n) : splat(0);
            store(tile->c + r * tile->c_row + v * LANES, n, start + sums[r][v]);
        }
}

INLINE void any_width(const Tile *tile, const Precision precision, const long step) {
    if (tile->width <= PANEL / 2) fill_tile(tile, precision, TILE_VECTORS / 2, step);
    else fill_tile(tile, precision, TILE_VECTORS, step);
}

static __attribute__((noinline)) void float32_tile(const Tile *tile) {
    if (tile->step == 1) any_width(tile, FLOAT32, 1);
    else if (tile->step == TILE_ROWS) any_width(tile, FLOAT32, TILE_ROWS);
    else any_width(tile, FLOAT32, tile->step);
}

static __attribute__((noinline)) void bfloat16_tile(const Tile *tile) {
    if (tile->step == 1) any_width(tile, BFLOAT16, 1);
    else any_width(tile, BFLOAT16, TILE_ROWS);
}

// In a transposed a, the values of a row lie far apart. So some rows are copied, as tiles of (words, TILE_ROWS).
static void copy_tiles(const float *from, long stride, long depth, long rows, bool pairs, float *copy) {
    long each = 1 + pairs, words = CEIL_DIV(depth, each);
    for (long word = 0; word < words; word++, from += each * stride) {
        float paired[BLOCK_ROWS];
        for (long next = 6 * each; next < 7 * each; next++)
            for (int line = 0; line < BLOCK_ROWS; line += 16) __builtin_prefetch(from + next * stride + line);
        if (pairs)
            EACH_VECTOR(at, n, rows) {
                Vec second = 2 * word + 1 < depth ? load(from + stride + at, n) : splat(0);
                store(paired + at, LANES, pair_lanes(load(from + at, n), second));
            }
        const float *line = pairs ? paired : from;
        for (long r = 0; r < rows; r += TILE_ROWS) {
            float *to = copy + r * words + word * TILE_ROWS;
            if (rows - r >= TILE_ROWS) memcpy(to, line + r, sizeof(float) * TILE_ROWS);
            else
                for (long last = r; last < rows; last++) to[last - r] = line[last];
        }
    }
}

// A block of b, which starts at row `i` and column `j`.
typedef struct {
    long i, j, depth, width;
    bool pairs;
    const float *panels, *more_panels;  // the latter, if there are any, hold the further term's b
    long apart;
} Block;

static void multiply_block(const Product *p, const Block *block) {
    float copy[BLOCK_DEPTH * BLOCK_ROWS] __attribute__((aligned(64)));
    const long i = block->i, depth = block->depth, words = CEIL_DIV(depth, 1 + block->pairs);
    // A copy that meets only one panel costs more than it saves.
    const bool pairs = block->pairs, transposed = p->a.column != 1, copies = transposed && (pairs || p->n > PANEL);
    const bool fetches = !transposed && !PANEL_IS_ONE_LINE;
    Tile tile = {.depth = words, .c_row = p->c_row, .start_row = i || p->add ? p->c_row : 0};
    tile.step = copies ? TILE_ROWS : p->a.column, tile.more_depth = block->more_panels ? p->more.k : 0;
    for (long row = 0; row < p->m; row += TILE_ROWS) {
        const float *a = p->a.values + row * p->a.row + i * p->a.column;
        if (copies && row % BLOCK_ROWS == 0)
            copy_tiles(a, p->a.column, depth, MIN(BLOCK_ROWS, p->m - row), pairs, copy);
        tile.height = MIN(TILE_ROWS, p->m - row);
        for (int r = 0; r < TILE_ROWS; r++) {
            long source_row = MIN(r, tile.height - 1);
            if (copies) tile.rows[r] = copy + row % BLOCK_ROWS * words + source_row;
            else if (!pairs) tile.rows[r] = a + source_row * p->a.row;
            else row_to_bfloat16(a + source_row * p->a.row, depth, copy + r * words), tile.rows[r] = copy + r * words;
            if (tile.more_depth) tile.more_rows[r] = p->more.a.values + (row + source_row) * p->more.a.row;
        }
        for (long column = 0; column < block->width; column += PANEL) {
            for (long next = 2 * column / PANEL; fetches && next < MIN(2 * column / PANEL + 2, TILE_ROWS); next++)
                for (long at = 0; at < depth; at += 16)  // each of the first tiles fetches two of the next rows
                    __builtin_prefetch(a + (TILE_ROWS + next) * p->a.row + at, 0, 2);
            tile.panel = block->panels + column * block->apart, tile.width = block->width - column;
            if (tile.more_depth) tile.more_panel = block->more_panels + column * tile.more_depth;
            tile.c = p->c + row * p->c_row + block->j + column;
            tile.start = i || p->add ? tile.c : p->bias ? p->bias + block->j + column : NULL;
            (pairs ? bfloat16_tile : float32_tile)(&tile);
        }
    }
}

INLINE Matrix part_of(Matrix whole, long row, long column) {
    return (Matrix){whole.values + row * whole.row + column * whole.column, whole.row, whole.column};
}

void multiply(Product p) {
    float panels[BLOCK_DEPTH * BLOCK_WIDTH] __attribute__((aligned(64)));
    float more_panels[MOST_MORE * BLOCK_WIDTH] __attribute__((aligned(64)));
    bool pairs = in_bfloat16 && !p.packed;
    bool takes_more = p.more.k && p.more.k <= MOST_MORE && !pairs && p.more.a.column == 1;
    long each = 1 + pairs, words = CEIL_DIV(p.k, each), step = each * CEIL_DIV(words, CEIL_DIV(words, BLOCK_DEPTH));
    for (long j = 0; j < p.n; j += BLOCK_WIDTH)
        for (long i = 0; i < p.k; i += step) {
            Block block = {i, j, MIN(step, p.k - i), MIN(BLOCK_WIDTH, p.n - j), pairs, panels};
            block.apart = p.packed ? p.k : CEIL_DIV(block.depth, each);
            if (p.packed) block.panels = p.packed + j * p.k + i * PANEL;
            else (pairs ? pack_right_in_pairs : pack_right)(part_of(p.b, i, j), block.depth, block.width, panels);
            if (takes_more && !i) {
                pack_right(part_of(p.more.b, 0, j), p.more.k, block.width, more_panels);
                block.more_panels = more_panels;
            }
            multiply_block(&p, &block);
        }
    if (p.more.k && !takes_more) multiply((Product){p.m, p.n, p.more.k, p.more.a, p.more.b, p.c, p.c_row, .add = true});
}

typedef struct {
    Product whole;
    long down, across, slices;
    float *partial;
} Grid;

static void multiply_part(const Grid *grid, long number) {
    Product p = grid->whole;
    long slice = number % grid->slices, across = number / grid->slices % grid->across;
    long down = number / grid->slices / grid->across;
    long tiles = CEIL_DIV(p.m, TILE_ROWS), panels = CEIL_DIV(p.n, PANEL);
    long top = tiles * down / grid->down * TILE_ROWS, left = panels * across / grid->across * PANEL;
    long first = p.k * slice / grid->slices;
    if (slice) p.c = grid->partial + (slice - 1) * p.m * p.n, p.c_row = p.n, p.add = false, p.bias = NULL, p.more.k = 0;
    p.m = MIN(tiles * (down + 1) / grid->down * TILE_ROWS, p.m) - top;
    p.n = MIN(panels * (across + 1) / grid->across * PANEL, p.n) - left;
    p.k = p.k * (slice + 1) / grid->slices - first;
    p.a = part_of(p.a, top, first), p.b = part_of(p.b, first, left);
    if (p.more.k) p.more.a = part_of(p.more.a, top, 0), p.more.b = part_of(p.more.b, 0, left);
    p.c += top * p.c_row + left;
    if (p.bias) p.bias += left;
    multiply(p);
}

#define SMALL_RESULT (128 * 1024)
#define MOST_SLICES 16
#define TASK_TERMS (256 * 1024)

long rows_before_repeats(Matrix a, long rows, long width) {
    if (a.column != 1) return rows;
    const float *last = a.values + (rows - 1) * a.row;
    while (rows > 1 && !memcmp(a.values + (rows - 2) * a.row, last, sizeof(float) * width)) rows--;
    return rows;
}

void repeat_row(float *values, long pitch, long width, long first, long end) {
    for (long row = first + 1; row < end; row++)
        memcpy(values + row * pitch, values + first * pitch, sizeof(float) * width);
}

void multiply_in_parallel(Product p) {
    long all_rows = p.m;
    if (!p.add) p.m = rows_before_repeats(p.a, all_rows, p.k);
    if (p.more.k) p.m = MAX(p.m, rows_before_repeats(p.more.a, all_rows, p.more.k));
    Grid grid = {p, 1, CEIL_DIV(p.n, BLOCK_WIDTH), 1, NULL};
    // The gradient of a small weight is a long sum, and is cut along that. No other product is, so that the result for
    // a row does not depend on the other rows.
    if (p.a.column != 1 && p.m * p.n <= SMALL_RESULT) grid.slices = MIN(CEIL_DIV(p.k, 2 * BLOCK_DEPTH), MOST_SLICES);
    if (grid.slices > 1 && posix_memalign((void **)&grid.partial, 64, sizeof(float) * (grid.slices - 1) * p.m * p.n))
        abort();  // at most 8 MB
    long wanted = thread_count() == 1 ? 1 : MIN(2 * thread_count(), CEIL_DIV(p.m * p.n * p.k, TASK_TERMS));
    long tiles = CEIL_DIV(p.m, TILE_ROWS), panels = CEIL_DIV(p.n, PANEL);
    for (long tasks; tasks = grid.down * grid.across * grid.slices,
                     tasks < wanted || (wanted > 1 && tasks < 4 * wanted && tasks % thread_count());) {
        if (grid.down < tiles && p.m / grid.down > 4 * p.n / grid.across) grid.down++;  // each packs b again
        else if (grid.across < panels) grid.across++;
        else if (grid.down < tiles) grid.down++;
        else break;
    }
    parallel(grid.down * grid.across * grid.slices, multiply_part, &grid);
    for (long slice = 1; slice < grid.slices; slice++)
        for (long row = 0; row < p.m; row++) {
            const float *part = grid.partial + ((slice - 1) * p.m + row) * p.n;
            EACH_VECTOR(at, n, p.n) add_to(p.c + row * p.c_row + at, n, load(part + at, n));
        }
    free(grid.partial);
    repeat_row(p.c, p.c_row, p.n, p.m - 1, all_rows);
}

#define STRIP 256

static void sum_strip(const Product *p, long strip) {
    float sums[STRIP] = {0};
    long left = strip * STRIP, width = MIN(STRIP, p->n - left);
    for (long row = 0; row < p->k; row++)
        EACH_VECTOR(at, n, width) add_to(sums + at, LANES, load(p->b.values + row * p->n + left + at, n));
    memcpy(p->c + left, sums, sizeof(float) * width);
}

void sum_rows(const float *values, long rows, long width, float *sums) {
    parallel(CEIL_DIV(width, STRIP), sum_strip, (&(Product){.n = width, .k = rows, .b = {values}, .c = sums}));
}
