// A frozen dense layer with a low-rank update: y = x weightᵀ + bias + scale (x downᵀ) upᵀ.
// Shapes: x (T, inputs), weight (outputs, inputs), down (rank, inputs), up (outputs, rank), y (T, outputs).
#include "kernel.h"

// c (m, n) = scale a b. Only results of the width `rank` are scaled, since those are small.
static void multiply_and_scale(Product p, float scale) {
    multiply_in_parallel(p);
    EACH_VECTOR(at, n, p.m * p.n) store(p.c + at, n, load(p.c + at, n) * scale);
}

static void project_down(Floats x, Floats down, float scale, float *low) {
    multiply_and_scale((Product){x->rows, down->rows, x->width, plain(x->values, x->width),
                                 transposed(down->values, x->width), low, down->rows},
                       scale);
}

static void forward(Floats x, Floats weight, const float *bias, Floats down, Floats up, float scale, Floats y) {
    long rank = down->rows;
    float *low = shared_scratch(x->rows * rank);
    if (!low) return;
    project_down(x, down, scale, low);
    multiply_in_parallel((Product){x->rows, y->width, x->width, plain(x->values, x->width),
                                   transposed(weight->values, x->width), y->values, y->width, bias,
                                   .more = {rank, plain(low, rank), transposed(up->values, rank)}});
}

KERNEL(low_rank_dense, Floats x, Floats weight, Floats down, Floats up, Floats scale, Floats y) {
    forward(x, weight, NULL, down, up, scale->values[0], y);
}

KERNEL(low_rank_dense_with_bias, Floats x, Floats weight, Floats down, Floats up, Floats scale, Floats bias, Floats y) {
    forward(x, weight, bias->values, down, up, scale->values[0], y);
}

// The projection of x is computed again, which costs less than another tensor in the graph.
KERNEL(low_rank_dense_back, Floats dy, Floats x, Floats weight, Floats down, Floats up, Floats scale, Floats dx,
       Floats ddown, Floats dup) {
    long rows = x->rows, inputs = x->width, outputs = dy->width, rank = down->rows;
    float *low = shared_scratch((2 * rows + inputs) * rank);
    if (!low) return;
    float *dlow = low + rows * rank, *by_input = dlow + rows * rank;
    project_down(x, down, scale->values[0], low);
    multiply_and_scale((Product){rows, rank, outputs, plain(dy->values, outputs), plain(up->values, rank), dlow, rank},
                       scale->values[0]);
    multiply_in_parallel(
        (Product){outputs, rank, rows, transposed(dy->values, outputs), plain(low, rank), dup->values, rank});
    multiply_in_parallel(  // with the rank as its width, a product need not copy the wide side
        (Product){inputs, rank, rows, transposed(x->values, inputs), plain(dlow, rank), by_input, rank});
    for (long r = 0; r < rank; r++)
        for (long input = 0; input < inputs; input++) ddown->values[r * inputs + input] = by_input[input * rank + r];
    multiply_in_parallel((Product){rows, inputs, outputs, plain(dy->values, outputs), plain(weight->values, inputs),
                                   dx->values, inputs, .more = {rank, plain(dlow, rank), plain(down->values, inputs)}});
}
