// What the matrix products share. They work on words of 32 bits, which hold one float32, two bfloat16 or four int8.
//
// Where the machine lacks an instruction, portable code stands in for it, and gives the same integers.
#pragma once
#include "kernel.h"
#ifdef __AVX2__
#include <immintrin.h>
#endif

typedef enum { FLOAT32, BFLOAT16, INT8 } Precision;

// A tile of the result stays in registers: this many rows, against one panel of columns.
#define TILE_ROWS 6
#if LANES == 16 || defined(__aarch64__)  // these have 32 registers
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#define PANEL (TILE_VECTORS * LANES)
#define BLOCK_DEPTH 384

typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

INLINE Vec splat_word(const float *word) {
    int32_t bits;
    memcpy(&bits, word, sizeof bits);
    return (Vec)(bits + (Bits){0});
}

#if LANES == 16 && defined(__AVX512BF16__)
#define NATIVE_BFLOAT16 1

// Each word takes two neighbours, from `first` and then from `second`.
INLINE Vec pair_neighbours(Vec first, Vec second) { return (Vec)_mm512_cvtne2ps_pbh(second, first); }

// Each word takes one lane of both.
INLINE Vec pair_lanes(Vec low, Vec high) {
    Bits order = lane_numbers() | (lane_numbers() + LANES) << 16;
    return (Vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)pair_neighbours(low, high));
}

INLINE Vec add_bfloat16_products(Vec sums, Vec a, Vec b) { return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b); }
#else
#define NATIVE_BFLOAT16 0

// To the nearest bfloat16, ties to even, in the upper half of each word.
INLINE Words to_bfloat16(Vec values) {
    Words bits = (Words)values;
    return (Words)pick(values != values, splat(NAN), (Vec)(bits + 0x7fff + (bits >> 16 & 1))) & 0xffff0000;
}

INLINE Vec pair_lanes(Vec low, Vec high) { return (Vec)(to_bfloat16(low) >> 16 | to_bfloat16(high)); }

INLINE Vec pair_neighbours(Vec first, Vec second) {
    Vec both[2] = {first, second}, low, high;
    for (int lane = 0; lane < LANES; lane++)
        low[lane] = ((float *)both)[2 * lane], high[lane] = ((float *)both)[2 * lane + 1];
    return pair_lanes(low, high);
}

INLINE Vec add_bfloat16_products(Vec sums, Vec a, Vec b) {
    sums += (Vec)((Words)a & 0xffff0000) * (Vec)((Words)b & 0xffff0000);
    return sums + (Vec)((Words)a << 16) * (Vec)((Words)b << 16);
}
#endif

// `size` values become half as many words, rounded up.
INLINE void row_to_bfloat16(const float *from, long size, float *to) {
    for (long at = 0; at < size; at += 2 * LANES) {
        Vec second = size - at > LANES ? load(from + at + LANES, size - at - LANES) : splat(0);
        store(to + at / 2, CEIL_DIV(size - at, 2), pair_neighbours(load(from + at, size - at), second));
    }
}

// Activations have 256 codes, and weights run from -127 to 127. On x86 without VNNI, their products are first summed
// in 16 bits, over NARROW_WORDS words. int8_weights.c scales the weights so that such a sum cannot overflow.
#if LANES == 16 && defined(__AVX512VNNI__)
INLINE Vec add_int8_products(Vec sums, Vec codes, Vec weights) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(weights));  // gcc copies the sums around its intrinsic
    return sums;
}
#elif LANES == 8 && defined(__AVXVNNI__)
INLINE Vec add_int8_products(Vec sums, Vec codes, Vec weights) {
    return (Vec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)weights);
}
#elif defined(NEON) && defined(__ARM_FEATURE_DOTPROD)
#define LOWEST_CODE -128  // this instruction takes both sides as signed
INLINE Vec add_int8_products(Vec sums, Vec codes, Vec weights) {
    return (Vec)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)codes);
}
#elif LANES == 16 && defined(__AVX512BW__)
#define INTRINSIC(name, a, b) (Vec) _mm512_##name((__m512i)(a), (__m512i)(b))
#elif LANES == 8 && defined(__AVX2__)
#define INTRINSIC(name, a, b) (Vec) _mm256_##name((__m256i)(a), (__m256i)(b))
#else
#define NATIVE_INT8 0
INLINE Vec add_int8_products(Vec sums, Vec codes, Vec weights) {
    Bits total = (Bits)sums;
    UNROLLED(int shift = 0; shift < 32; shift += 8)
        total += (Bits)((Words)codes << shift >> 24) * ((Bits)((Words)weights << shift) >> 24);
    return (Vec)total;
}
#endif
#ifndef NATIVE_INT8
#define NATIVE_INT8 1
#endif
#ifndef LOWEST_CODE
#define LOWEST_CODE 0
#endif

#ifdef INTRINSIC
#define NARROW_WORDS 2
#define INT8_TILE_ROWS (LANES == 8 ? 4 : TILE_ROWS)  // the sums in 16 bits need registers too
INLINE Vec narrow_products(Vec codes, Vec weights) { return INTRINSIC(maddubs_epi16, codes, weights); }
INLINE Vec add_int8_products(Vec sums, Vec codes, Vec weights) {
    __asm__("vpaddw %1, %0, %0" : "+v"(sums) : "v"(narrow_products(codes, weights)));
    return sums;
}
INLINE Vec add_widened(Vec totals, Vec sums) {
    __asm__("vpaddd %1, %0, %0" : "+v"(totals) : "v"(INTRINSIC(madd_epi16, sums, 0x10001 + (Bits){0})));
    return totals;
}
#else
#define NARROW_WORDS 0
#define INT8_TILE_ROWS TILE_ROWS
INLINE Vec add_widened(Vec totals, Vec sums) { return (Vec)((Bits)totals + (Bits)sums); }
#endif

INLINE void store_lowest_bytes(int8_t *to, Bits values) {
#if LANES == 16 && defined(__AVX512F__)
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)values));
#elif LANES == 8 && defined(__AVX2__)
    Bits gathered = (Bits)_mm256_shuffle_epi8((__m256i)values, _mm256_set1_epi32(0x0c080400));
    memcpy(to, (int32_t[]){gathered[0], gathered[4]}, LANES);
#elif defined(NEON)
    int8x16_t gathered = vqtbl1q_s8((int8x16_t)values, (uint8x16_t)vdupq_n_u32(0x0c080400));
    memcpy(to, &gathered, LANES);
#else
    for (int lane = 0; lane < LANES; lane++) to[lane] = values[lane];
#endif
}

INLINE Vec add_products(const Precision precision, Vec sums, Vec a, Vec b) {
    if (precision == FLOAT32) return multiply_add(sums, a, b);
    return precision == BFLOAT16 ? add_bfloat16_products(sums, a, b) : add_int8_products(sums, a, b);
}
