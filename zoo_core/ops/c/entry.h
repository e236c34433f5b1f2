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

#define KERNEL(name, ...)                                                                                      \
    static void name##_body(__VA_ARGS__);                                                                      \
    static void name##_unpack(void **tensors) { name##_body(FIRST_OF(COUNT_OF(__VA_ARGS__), tensors)); }       \
    int name(int count, void **values, int *ranks, int64_t **shapes, void *types, void *stream, void *extra) { \
        return run_kernel(name##_unpack, COUNT_OF(__VA_ARGS__), count, values, ranks, shapes);                 \
    }                                                                                                          \
    static void name##_body(__VA_ARGS__)

// clang-format off
#define COUNT_OF(...) \
    AFTER_24(__VA_ARGS__, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define AFTER_24(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, count, ...) count
#define FIRST_OF(count, array) FIRST_OF_(count, array)
#define FIRST_OF_(count, array) FIRST_##count(array)
#define FIRST_1(array) array[0]
#define FIRST_2(array) FIRST_1(array), array[1]
#define FIRST_3(array) FIRST_2(array), array[2]
#define FIRST_4(array) FIRST_3(array), array[3]
#define FIRST_5(array) FIRST_4(array), array[4]
#define FIRST_6(array) FIRST_5(array), array[5]
#define FIRST_7(array) FIRST_6(array), array[6]
#define FIRST_8(array) FIRST_7(array), array[7]
#define FIRST_9(array) FIRST_8(array), array[8]
#define FIRST_10(array) FIRST_9(array), array[9]
#define FIRST_11(array) FIRST_10(array), array[10]
#define FIRST_12(array) FIRST_11(array), array[11]
#define FIRST_13(array) FIRST_12(array), array[12]
#define FIRST_14(array) FIRST_13(array), array[13]
#define FIRST_15(array) FIRST_14(array), array[14]
#define FIRST_16(array) FIRST_15(array), array[15]
#define FIRST_17(array) FIRST_16(array), array[16]
#define FIRST_18(array) FIRST_17(array), array[17]
#define FIRST_19(array) FIRST_18(array), array[18]
#define FIRST_20(array) FIRST_19(array), array[19]
#define FIRST_21(array) FIRST_20(array), array[20]
#define FIRST_22(array) FIRST_21(array), array[21]
#define FIRST_23(array) FIRST_22(array), array[22]
#define FIRST_24(array) FIRST_23(array), array[23]
