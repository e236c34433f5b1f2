// What the kernels share that take feature maps as mindspore.nn lays them out: (N, C, H, W), a plane for each channel.
#pragma once
#include "kernel.h"

// Lines (N, C, W) count as maps with a height of 1.
INLINE long height_of(Floats maps) { return maps->rows / (maps->shape[0] * maps->shape[1]); }
INLINE long area_of(Floats maps) { return maps->size / (maps->shape[0] * maps->shape[1]); }

// Mirrored in windows.py. `top` and `left` are the padding; that of the other sides follows from the shapes.
typedef struct {
    int32_t height, width, stride_down, stride_across, dilation_down, dilation_across, top, left;
} Window;

// A padding of -1 becomes half of what the windows of y need beyond x.
INLINE Window placed(Ints settings, Floats x, Floats y) {
    Window w = *(const Window *)settings->values;
    long down = (height_of(y) - 1) * w.stride_down + (w.height - 1) * w.dilation_down + 1 - height_of(x);
    long across = (y->width - 1) * w.stride_across + (w.width - 1) * w.dilation_across + 1 - x->width;
    if (w.top < 0) w.top = MAX(down, 0) / 2, w.left = MAX(across, 0) / 2;
    return w;
}

// Of x, the weight and y, two are given. The third is worked out: y itself, or the gradient of x or of the weight.
typedef enum { FORWARD, TO_INPUT, TO_WEIGHT } Pass;

// `bias` is NULL, or has a value for each channel of the map that is worked out.
void convolve_planes(Pass pass, Floats x, Floats weight, Ints window, const float *bias, Floats y);
void convolve_each_plane(Pass pass, Window window, Floats x, Floats weight, const float *bias, Floats y);

#if LANES == 16
#define ZIP(n) \
    n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, n + 4, n + 20, n + 5, n + 21, n + 6, n + 22, n + 7, n + 23
#define SKIP(n) \
    n, n + 2, n + 4, n + 6, n + 8, n + 10, n + 12, n + 14, n + 16, n + 18, n + 20, n + 22, n + 24, n + 26, \
        n + 28, n + 30
#elif LANES == 8
#define ZIP(n) n, n + 8, n + 1, n + 9, n + 2, n + 10, n + 3, n + 11
#define SKIP(n) n, n + 2, n + 4, n + 6, n + 8, n + 10, n + 12, n + 14
#else
#define ZIP(n) n, n + 4, n + 1, n + 5
#define SKIP(n) n, n + 2, n + 4, n + 6
#endif
#ifdef __clang__
#define ZIPPED(a, b, from) __builtin_shufflevector(a, b, ZIP(from))
#define EVERY_OTHER(a, b, from) __builtin_shufflevector(a, b, SKIP(from))
#else
#define ZIPPED(a, b, from) __builtin_shuffle(a, b, (Bits){ZIP(from)})
#define EVERY_OTHER(a, b, from) __builtin_shuffle(a, b, (Bits){SKIP(from)})
#endif

// Of up to two vectors of `count` values, those at even and those at odd places.
INLINE void load_pairs(const float *from, long count, Vec *even, Vec *odd) {
    Vec first = load(from, count), second = count > LANES ? load(from + LANES, count - LANES) : splat(0);
    *even = EVERY_OTHER(first, second, 0), *odd = EVERY_OTHER(first, second, 1);
}

INLINE void store_pairs(float *to, long count, Vec even, Vec odd) {
    store(to, count, ZIPPED(even, odd, 0));
    if (count > LANES) store(to + LANES, count - LANES, ZIPPED(even, odd, LANES / 2));
}

INLINE void fill(float *to, long count, float value) { EACH_VECTOR(at, n, count) store(to + at, n, splat(value)); }

// Interleaving the two halves of the rows, once for each bit of LANES, transposes a square.
INLINE void transpose_square(const float *from, long from_row, long rows, long columns, float *to, long to_row) {
    Vec lines[LANES], zipped[LANES];
    UNROLLED(int i = 0; i < LANES; i++) lines[i] = i < rows ? load(from + i * from_row, columns) : splat(0);
    UNROLLED(int round = 1; round < LANES; round *= 2) {
        UNROLLED(int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIPPED(lines[i], lines[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIPPED(lines[i], lines[i + LANES / 2], LANES / 2);
        }
        UNROLLED(int i = 0; i < LANES; i++) lines[i] = zipped[i];
    }
    UNROLLED(int i = 0; i < LANES; i++)
        if (i < columns) store(to + i * to_row, rows, lines[i]);
}

// `from` is (rows, columns), and `to` becomes (columns, rows). The rows of each lie `from_row` and `to_row` apart.
static inline void transpose(const float *from, long from_row, long rows, long columns, float *to, long to_row) {
    EACH_VECTOR(row, down, rows)
        EACH_VECTOR(column, across, columns) {
            const float *square = from + row * from_row + column;
            if (down >= LANES && across >= LANES)
                transpose_square(square, from_row, LANES, LANES, to + column * to_row + row, to_row);
            else transpose_square(square, from_row, down, across, to + column * to_row + row, to_row);
        }
}
