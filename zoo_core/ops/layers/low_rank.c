// A frozen dense layer with a low-rank update: y = x weightᵀ + bias + scale (x downᵀ) upᵀ.
// Shapes: x (T, inputs), weight (outputs, inputs), down (rank, inputs), up (outputs, rank), y (T, outputs).
#include "kernel.h"

// c (m, n) = scale a b. Only results of the width `rank` are scaled, since those are small.
static void multiply_and_scale(Product p, float scale) {
    multiply_in_parallel(p);
    EACH_VECTOR(at, n, p.m * p.n) store(p.c + at, n, load(p.c + at, n) * scale);
}

// `low` is the scaled projection of x, (T, rank), which the way back needs too.
static void forward(Floats x, Floats weight, const float *bias, Floats down, Floats up, float scale, Floats y,
                    Floats low) {
    long rank = down->rows;
    multiply_and_scale((Product){x->rows, rank, x->width, plain(x->values, x->width),
                                 transposed(down->values, x->width), low->values, rank},
                       scale);
    multiply_in_parallel((Product){x->rows, y->width, x->width, plain(x->values, x->width),
                                   transposed(weight->values, x->width), y->values, y->width, bias,
                                   .more = {rank, plain(low->values, rank), transposed(up->values, rank)}});
}

KERNEL(low_rank_dense, Floats x, Floats weight, Floats down, Floats up, Floats scale, Floats y, Floats low) {
    forward(x, weight, NULL, down, up, scale->values[0], y, low);
}

KERNEL(low_rank_dense_with_bias, Floats x, Floats weight, Floats down, Floats up, Floats scale, Floats bias, Floats y,
       Floats low) {
    forward(x, weight, bias->values, down, up, scale->values[0], y, low);
}

KERNEL(low_rank_dense_back, Floats dy, Floats x, Floats weight, Floats down, Floats up, Floats scale, Floats low,
       Floats dx, Floats ddown, Floats dup) {
    long rows = x->rows, inputs = x->width, outputs = dy->width, rank = down->rows;
    float *dlow = shared_scratch((rows + inputs) * rank);
    if (!dlow) return;
    float *by_input = dlow + rows * rank;
    multiply_and_scale((Product){rows, rank, outputs, plain(dy->values, outputs), plain(up->values, rank), dlow, rank},
                       scale->values[0]);
    multiply_in_parallel(
        (Product){outputs, rank, rows, transposed(dy->values, outputs), plain(low->values, rank), dup->values, rank});
    multiply_in_parallel(  // with the rank as its width, a product need not copy the wide side
        (Product){inputs, rank, rows, transposed(x->values, inputs), plain(dlow, rank), by_input, rank});
    for (long r = 0; r < rank; r++)
        for (long input = 0; input < inputs; input++) ddown->values[r * inputs + input] = by_input[input * rank + r];
    multiply_in_parallel((Product){rows, inputs, outputs, plain(dy->values, outputs), plain(weight->values, inputs),
                                   dx->values, inputs, .more = {rank, plain(dlow, rank), plain(down->values, inputs)}});
}
