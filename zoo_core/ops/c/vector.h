// Vectors as wide as this machine's, and the functions that kernels need of them. Every function lets a NaN through.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(LANES)  // chosen by a test, to try the code for other machines
#elif defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

#if LANES == 16 && defined(__AVX512F__) && !defined(SANITIZED)  // the sanitizer cannot see masked moves
#define MASKS_16
#include <immintrin.h>
#elif LANES == 8 && defined(__AVX__) && !defined(SANITIZED)
#define MASKS_8
#elif LANES == 4 && defined(__aarch64__)
#define NEON
#include <arm_neon.h>
#endif

#ifndef __has_builtin  // before gcc 10
#define __has_builtin(name) 0
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
// Steps `at` through `size` values. `n` is how many are left, and so what `load` and `store` take.
#define EACH_VECTOR(at, n, size) for (long at = 0, n = (size); n > 0; at += LANES, n -= LANES)

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Vec splat(float value) { return value - (Vec){0}; }

INLINE Bits lane_numbers(void) {
    Bits numbers;
    UNROLLED(int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

INLINE Bits first_lanes(long n) { return lane_numbers() < (int32_t)MIN(n, LANES); }

// Lanes past the first `n` are zero.
INLINE Vec load(const float *from, long n) {
    Vec values = {0};
    if (__builtin_expect(n >= LANES, 1)) memcpy(&values, from, sizeof values);
#if defined(MASKS_16)
    else values = _mm512_maskz_loadu_ps((1u << n) - 1, from);
#elif defined(MASKS_8)
    else values = __builtin_ia32_maskloadps256((const Vec *)from, first_lanes(n));
#else
    else
        for (int lane = 0; lane < n; lane++) values[lane] = from[lane];
#endif
    return values;
}

INLINE void store(float *to, long n, Vec values) {
    typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
    if (__builtin_expect(n >= LANES, 1)) *(Unaligned *)to = values;
#if defined(MASKS_16)
    else _mm512_mask_storeu_ps(to, (1u << n) - 1, values);
#else
    else
        for (int lane = 0; lane < n; lane++) to[lane] = values[lane];
#endif
}

// sums + a * b. A compiler rounds that once or twice as it likes, so code that must match other code's bits uses this.
INLINE Vec multiply_add(Vec sums, Vec a, Vec b) {
#if defined(MASKS_16)
    return _mm512_fmadd_ps(a, b, sums);
#elif defined(NEON)
    return (Vec)vfmaq_f32((float32x4_t)sums, (float32x4_t)a, (float32x4_t)b);
#elif defined(__FMA__) && __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, sums);
#elif defined(MASKS_8) && defined(__FMA__)
    return __builtin_ia32_vfmaddps256(a, b, sums);
#elif defined(__FMA__) || defined(__ARM_FEATURE_FMA)
    UNROLLED(int lane = 0; lane < LANES; lane++) sums[lane] = __builtin_fmaf(a[lane], b[lane], sums[lane]);
    return sums;
#else
    return sums + a * b;
#endif
}

INLINE void add_to(float *to, long n, Vec values) { store(to, n, load(to, n) + values); }
INLINE Vec only(Bits mask, Vec values) { return (Vec)(mask & (Bits)values); }
INLINE Vec pick(Bits mask, Vec yes, Vec no) { return (Vec)((mask & (Bits)yes) | (~mask & (Bits)no)); }
#if defined(MASKS_16)  // these give their second argument if either is a NaN
INLINE Vec at_least(Vec values, Vec low) { return _mm512_max_ps(low, values); }
INLINE Vec at_most(Vec values, Vec high) { return _mm512_min_ps(high, values); }
#elif defined(MASKS_8)
INLINE Vec at_least(Vec values, Vec low) { return __builtin_ia32_maxps256(low, values); }
INLINE Vec at_most(Vec values, Vec high) { return __builtin_ia32_minps256(high, values); }
#elif defined(NEON)
INLINE Vec at_least(Vec values, Vec low) { return (Vec)vmaxq_f32((float32x4_t)values, (float32x4_t)low); }
INLINE Vec at_most(Vec values, Vec high) { return (Vec)vminq_f32((float32x4_t)values, (float32x4_t)high); }
#else
INLINE Vec at_least(Vec values, Vec low) { return pick(values < low, low, values); }
INLINE Vec at_most(Vec values, Vec high) { return pick(values > high, high, values); }
#endif
INLINE Vec clamp(Vec values, float low, float high) { return at_most(at_least(values, splat(low)), splat(high)); }
INLINE Vec magnitude(Vec values) { return (Vec)((Bits)values & INT32_MAX); }

INLINE float sum_of(Vec values) {
    UNROLLED(int half = LANES / 2; half; half /= 2)
        UNROLLED(int lane = 0; lane < half; lane++) values[lane] += values[lane + half];
    return values[0];
}

INLINE float largest_of(Vec values) {
    float largest = values[0];
    UNROLLED(int lane = 1; lane < LANES; lane++) largest = MAX(values[lane], largest);
    return largest;
}

INLINE Vec root(Vec values) {
#if defined(MASKS_16)
    return _mm512_sqrt_ps(values);
#elif defined(NEON)
    return (Vec)vsqrtq_f32((float32x4_t)values);
#elif __has_builtin(__builtin_elementwise_sqrt)
    return __builtin_elementwise_sqrt(values);
#elif defined(MASKS_8)
    return __builtin_ia32_sqrtps256(values);
#else
    UNROLLED(int lane = 0; lane < LANES; lane++) values[lane] = __builtin_sqrtf(values[lane]);
    return values;
#endif
}

// Adding 1.5 * 2^23 pushes the fraction out of a float, which rounds it to the nearest whole number, ties to even.
#define ROUNDER 12582912.f

// e^x = 2^k e^r, with |r| at most half of ln 2, where the series to the seventh power is exact in float32.
INLINE Vec exponential(Vec x) {
    Vec bounded = clamp(x, -87.f, 88.f), shifted = bounded * 1.44269504f + ROUNDER, k = shifted - ROUNDER;
    Vec r = bounded - k * 0.693359375f + k * 2.12194440e-4f;
    Vec series = 1.f / 120 + r * (1.f / 720 + r * (1.f / 5040));
    series = 1.f + r * (1.f + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * series))));
    return only(~(x < -87.f), series * (Vec)((((Bits)shifted + 127) & 255) << 23));
}

INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exponential(-x)); }
INLINE Vec tangent(Vec x) { return 1.f - 2.f / (1.f + exponential(x + x)); }

INLINE float row_largest(const float *row, long size) {
    Vec largest = splat(-INFINITY);
    EACH_VECTOR(at, n, size) largest = at_least(pick(first_lanes(n), load(row + at, n), largest), largest);
    return largest_of(largest);
}
