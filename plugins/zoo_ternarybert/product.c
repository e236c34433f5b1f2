// A dense layer whose weights are held at two bits each, and multiplied as int8.
#include "prepacked.h"

// A byte holds the signs, plus 1, that the same byte of four successive words would have.
static void expand_signs(const float *from, long words, float *to) {
    typedef int8_t Signs __attribute__((vector_size(4 * LANES)));
    for (long word = 0; word < words; word += 4, from += PANEL, to += 4 * PANEL)
        UNROLLED(int v = 0; v < TILE_VECTORS; v++) {
            Words codes = *(const Words *)(from + v * LANES);
            UNROLLED(int part = 0; part < 4; part++)
                *(Signs *)(to + part * PANEL + v * LANES) = (Signs)(codes >> 2 * part & 0x03030303) - 1;
        }
}

DEFINE_TILES(tiles, INT8, NARROW_WORDS ? 64 : 0);  // each word adds at most 2 * 255 to a sum in 16 bits
static const PanelFormat two_bits = {INT8, tiles, TILE_ROWS, 4, expand_signs};

KERNEL(ternary_dense, Floats x, Floats panels, Floats columns, Floats bias, Floats y) {
    multiply_prepacked(&two_bits, x, panels, columns, bias, y);
}
