// A dense layer for prediction, whose weight was laid out once as (panels, words, PANEL).
//
// A package can store the panels in a format of its own. It describes that as a PanelFormat, and its kernel calls
// `multiply_prepacked`.
#pragma once
#include "int8.h"

typedef struct PanelFormat PanelFormat;

typedef struct {
    const PanelFormat *format;
    Floats x, panels, columns, y;
    const float *bias;
    float *left;  // the rows of x as words
    Range *ranges;
    long words, down, across;
} PrepackedProduct;

typedef struct {
    const PrepackedProduct *job;
    const float *block;
    const char *ahead;  // this tile's part of the next block, to be fetched `stride` bytes for each word of depth
    long stride, row, column, first, depth;
} Tile;

// Adds the products of a word of a row and a vector of a panel, or of as many words as share a sum in 16 bits.
INLINE Vec add_words(const Precision precision, Vec sums, const float *left, const Vec *right) {
#if NARROW_WORDS
    if (precision == INT8) {
        Vec narrow = narrow_products(splat_word(left), *right);
        UNROLLED(int word = 1; word < NARROW_WORDS; word++)
            narrow = add_int8_products(narrow, splat_word(left + word), right[word * TILE_VECTORS]);
        return add_widened(sums, narrow);
    }
#endif
    return add_products(precision, sums, splat_word(left), *right);
}

INLINE void store_tile(const Tile *tile, const Precision precision, const int height, Vec totals[][TILE_VECTORS]) {
    const PrepackedProduct *job = tile->job;
    const long outputs = job->y->width;
    float *y = job->y->values + tile->row * outputs + tile->column;
    EACH_VECTOR(at, n, MIN(PANEL, outputs - tile->column)) {
        long column = tile->column + at;
        Vec bias = job->bias ? load(job->bias + column, n) : splat(0), scale = {0}, code_sum = {0};
        if (precision == INT8)
            scale = load(job->columns->values + column, n), code_sum = load(job->columns->values + outputs + column, n);
        for (int r = 0; r < height; r++) {
            Vec total = totals[r][at / LANES], start = tile->first ? load(y + r * outputs + at, n) : bias;
            if (precision == INT8) {
                Range range = job->ranges[tile->row + r];
                Words centred =
                    (Words)total - (uint32_t)(int)range.zero * (Words) __builtin_convertvector(code_sum, Bits);
                total = multiply_add(start, __builtin_convertvector((Bits)centred, Vec), scale * range.step);
            }
            store(y + r * outputs + at, n, precision == INT8 ? total : start + total);
        }
    }
}

// `run` is as in DEFINE_TILES.
INLINE void fill_tile(const Tile *tile, const Precision precision, const long run, const int height) {
    const PrepackedProduct *job = tile->job;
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
        const float *end = run ? left + MIN(run, last - left) : last;
#if NARROW_WORDS
        for (; precision == INT8 && !run && left < end; left += NARROW_WORDS, block += NARROW_WORDS * PANEL) {
            UNROLLED(int word = 0; word < NARROW_WORDS; word++) __builtin_prefetch(ahead, 0, 2), ahead += stride;
            UNROLLED(int r = 0; r < height; r++)
                UNROLLED(int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = add_words(INT8, sums[r][v], left + r * words, (const Vec *)block + v);
        }
#endif
#pragma GCC unroll 4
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
                totals[r][v] = run ? add_widened(totals[r][v], sums[r][v]) : sums[r][v];
    } while (run && left < last);
    store_tile(tile, precision, height, totals);
}

// Defines the array `name`, with a function for each height of a tile. `run` is 0, except for int8 weights so small
// that their products can be summed in 16 bits over that many words, on a machine that has NARROW_WORDS.
#define DEFINE_TILE(name, precision, run, height) \
    static void name##_##height(const Tile *tile) { fill_tile(tile, precision, run, height); }
// clang-format off
#define DEFINE_TILES(name, precision, run)                                                                   \
    DEFINE_TILE(name, precision, run, 1) DEFINE_TILE(name, precision, run, 2) DEFINE_TILE(name, precision, run, 3) \
    DEFINE_TILE(name, precision, run, 4) DEFINE_TILE(name, precision, run, 5) DEFINE_TILE(name, precision, run, 6) \
    static void (*const name[TILE_ROWS])(const Tile *) = {name##_1, name##_2, name##_3, name##_4, name##_5, name##_6}
// clang-format on

struct PanelFormat {
    Precision precision;                                       // of the products
    void (*const *tiles)(const Tile *);                        // from DEFINE_TILES
    int tile_rows;                                             // the greatest height to use
    int expansion;                                             // how many words of the product each stored word becomes
    void (*expand)(const float *from, long words, float *to);  // for int8 alone: one stored panel into `words` words
    bool rotated;                                              // for int8 alone: as int8.h describes
};

// `columns` has each output's scale, and then each output's sum of int8 weights. `bias` may be empty.
void multiply_prepacked(const PanelFormat *format, Floats x, Floats panels, Floats columns, Floats bias, Floats y);
