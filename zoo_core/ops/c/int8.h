// How a row of activations or of weights becomes int8.
//
// A few huge values would leave the others of their row only a few codes. So both sides of a product are first rotated
// alike, in blocks, by a Hadamard matrix. That spreads each value over its block, and leaves the product as it was.
#pragma once
#include "words.h"

#define ROTATED 64

// A sum in 16 bits holds 32,767, which is the highest code times the total of the weights. Equal shares lose least.
#define HIGHEST_ROTATED_CODE (NARROW_WORDS ? 181 : 255)

typedef struct {
    float step, zero;  // a value is step * (code - zero)
} Range;

// The signs come before the Hadamard matrix, which would otherwise gather a block's mean in one value.
INLINE Vec rotation_signs(int vector) {
    Bits places = lane_numbers() + vector * LANES, both = places & places >> 3;
    return (Vec)((both ^ both >> 1 ^ both >> 2) << 31 | (Bits)splat(0.125f));
}

// Each lane takes the value of the one whose number differs in the bits of `apart`.
INLINE Vec swapped_lanes(Vec values, const int apart) {
    Vec swapped;
    UNROLLED(int lane = 0; lane < LANES; lane++) swapped[lane] = values[lane ^ apart];
    return swapped;
}

INLINE void hadamard(Vec block[ROTATED / LANES]) {
    UNROLLED(int bit = 0; bit < __builtin_ctz(LANES); bit++) {
        const int apart = 1 << bit;
        Vec signs = pick((lane_numbers() & apart) != 0, splat(-1), splat(1));
        UNROLLED(int v = 0; v < ROTATED / LANES; v++) block[v] = swapped_lanes(block[v], apart) + signs * block[v];
    }
    UNROLLED(int bit = 0; bit < __builtin_ctz(ROTATED / LANES); bit++)
        UNROLLED(int v = 0; v < ROTATED / LANES; v++)
            if (!(v >> bit & 1)) {
                Vec first = block[v], second = block[v | 1 << bit];
                block[v] = first + second, block[v | 1 << bit] = first - second;
            }
}

INLINE void rotate_block(const float *from, long size, float *to) {
    Vec block[ROTATED / LANES];
    UNROLLED(int v = 0; v < ROTATED / LANES; v++)
        block[v] = load(from + v * LANES, MAX(size - v * LANES, 0)) * rotation_signs(v);
    hadamard(block);
    UNROLLED(int v = 0; v < ROTATED / LANES; v++) store(to + v * LANES, LANES, block[v]);
}

// `to` gets whole blocks, as if the row were filled up with zeros.
INLINE void rotate_row(const float *row, long size, float *to) {
    long at = 0;
    for (; at + ROTATED <= size; at += ROTATED) rotate_block(row + at, ROTATED, to + at);
    if (at < size) rotate_block(row + at, size - at, to + at);
}

// Each row has a range of its own, so that its result does not depend on its batch.
INLINE Range row_to_codes(const float *row, long size, int highest, int8_t *codes) {
    Vec low = {0}, high = {0}, broken = {0};
    EACH_VECTOR(at, n, size) {
        Vec values = load(row + at, n);
        low = at_most(low, values), high = at_least(high, values), broken += values - values;
    }
    float least = -largest_of(-low), step = MAX((largest_of(high) - least) / highest, 1e-30f), inverse = 1 / step;
    float zero = ROUNDER - (least * inverse + ROUNDER), lowest = ROUNDER - zero;
    zero += LOWEST_CODE;
    EACH_VECTOR(at, n, size) {
        Vec rounded = clamp(load(row + at, n) * inverse + ROUNDER, lowest, lowest + highest);
        store_lowest_bytes(codes + at, (Bits)(rounded + zero));
    }
    return (Range){step + sum_of(broken), zero};
}
