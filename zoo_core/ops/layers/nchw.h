// What the kernels share that take feature maps as mindspore.nn lays them out: (N, C, H, W), a plane for each channel.
#pragma once
#include "kernel.h"

// Mirrored in zoo_core/ops/layers/nchw.py. `top` and `left` are the padding; that of the other sides follows from the shapes.
typedef struct {
    int32_t height, width, stride_down, stride_across, dilation_down, dilation_across, top, left;
} Window;

// Of x, the weight and y, two are given. The third is worked out: y itself, or the gradient of x or of the weight.
typedef enum { FORWARD, TO_INPUT, TO_WEIGHT } Pass;

void convolve_each_plane(Pass pass, Window window, Floats x, Floats weight, Floats y);

#if LANES == 16
#define ZIP(n) \
    n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, n + 4, n + 20, n + 5, n + 21, n + 6, n + 22, n + 7, n + 23
#elif LANES == 8
#define ZIP(n) n, n + 8, n + 1, n + 9, n + 2, n + 10, n + 3, n + 11
#else
#define ZIP(n) n, n + 4, n + 1, n + 5
#endif
#ifdef __clang__
#define ZIPPED(a, b, from) __builtin_shufflevector(a, b, ZIP(from))
#else
#define ZIPPED(a, b, from) __builtin_shuffle(a, b, (Bits){ZIP(from)})
#endif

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
