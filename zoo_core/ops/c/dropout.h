// The masks of zoo_core/ops/layers/dropout.py, drawn in place: 64 values at a time take their bits from a table.
#pragma once
#include "kernel.h"

#define PRIME ((1 << 26) - 5)
#define TABLE_PIECES 8192

typedef struct {
    const uint64_t *table;  // NULL without dropout
    uint64_t multiplier, offset, first, piece, bits;
    float scale;
} Dropout;

// From the two tensors of `dropout_mask`: the key, and the layer's own numbers followed by the table.
INLINE Dropout dropout_of(Longs key, Longs layer) {
    if (layer->size < TABLE_PIECES) return (Dropout){0};
    const uint64_t *numbers = layer->values;
    float scale = (double)TABLE_PIECES / numbers[1];
    return (Dropout){numbers + 2, key->values[0], key->values[1], numbers[0], UINT64_MAX, 0, scale};
}

INLINE uint64_t bits_of_piece(Dropout *dropout, uint64_t piece) {
    if (piece != dropout->piece) {
        uint64_t mixed = ((dropout->first + piece) * dropout->multiplier + dropout->offset) % PRIME;
        dropout->piece = piece, dropout->bits = dropout->table[mixed * mixed % PRIME % TABLE_PIECES];
    }
    return dropout->bits;
}

// What the value at `place` in the whole tensor is multiplied by.
INLINE float factor_at(Dropout *dropout, uint64_t place) {
    return (bits_of_piece(dropout, place / 64) >> place % 64 & 1) * dropout->scale;
}

// `values` start at `place`.
INLINE Vec dropped(Dropout *dropout, uint64_t place, Vec values) {
    if (!dropout->table) return values;
    uint64_t shift = place % 64, bits = bits_of_piece(dropout, place / 64) >> shift;
    if (shift > 64 - LANES) bits |= bits_of_piece(dropout, place / 64 + 1) << (64 - shift);
    return values * only(((int32_t)bits & 1 << lane_numbers()) != 0, splat(dropout->scale));
}
