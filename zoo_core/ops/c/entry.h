// Makes a function with named tensors as its arguments into one that MindSpore can call:
//
//     KERNEL(negate, Floats x, Floats y) {
//         for (long at = 0; at < x->size; at++) y->values[at] = -x->values[at];
//     }
//
// The inputs come first and then the outputs, 24 in all at most. Every tensor is contiguous.
#pragma once
#include <stdint.h>

// `width` is the length of the last axis, and `rows` the product of the others.
#define TENSOR_OF(type)         \
    const struct {              \
        type *values;           \
        const int64_t *shape;   \
        long size, rows, width; \
    } *
typedef TENSOR_OF(float) Floats;
typedef TENSOR_OF(double) Doubles;
typedef TENSOR_OF(int32_t) Ints;
typedef TENSOR_OF(uint64_t) Longs;
typedef TENSOR_OF(uint8_t) Bytes;
typedef TENSOR_OF(void) Records;  // of a struct that Python mirrors as a numpy dtype

#define MOST_TENSORS 24
// Returns 0, or why the kernel failed.
int run_kernel(void (*body)(void **), int wanted, int count, void **values, int *ranks, int64_t **shapes);

// The body is variadic, so that it can be given all 24 places, whichever of them hold a tensor.
#define KERNEL(name, ...)                                                                                      \
    static void name##_body(__VA_ARGS__, ...);                                                                 \
    static void name##_unpack(void **tensors) { name##_body(ALL_24(tensors)); }                                \
    int name(int count, void **values, int *ranks, int64_t **shapes, void *types, void *stream, void *extra) { \
        return run_kernel(name##_unpack, COUNT_OF(__VA_ARGS__), count, values, ranks, shapes);                 \
    }                                                                                                          \
    static void name##_body(__VA_ARGS__, ...)

#define SIX_FROM(array, at) array[at], array[at + 1], array[at + 2], array[at + 3], array[at + 4], array[at + 5]
#define ALL_24(array) SIX_FROM(array, 0), SIX_FROM(array, 6), SIX_FROM(array, 12), SIX_FROM(array, 18)
// clang-format off
#define COUNT_OF(...) \
    AFTER_24(__VA_ARGS__, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define AFTER_24(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, count, ...) count
