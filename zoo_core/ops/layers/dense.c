// A dense layer. Shapes: x (T, inputs), weight (outputs, inputs), y (T, outputs).
#include "kernel.h"

static void forward(Floats x, Floats weight, const float *bias, Floats y) {
    multiply_in_parallel((Product){x->rows, y->width, x->width, plain(x->values, x->width),
                                   transposed(weight->values, x->width), y->values, y->width, bias});
}

KERNEL(dense, Floats x, Floats weight, Floats y) { forward(x, weight, NULL, y); }

KERNEL(dense_with_bias, Floats x, Floats weight, Floats bias, Floats y) { forward(x, weight, bias->values, y); }

KERNEL(dense_to_input, Floats dy, Floats weight, Floats dx) {
    multiply_in_parallel((Product){dy->rows, dx->width, dy->width, plain(dy->values, dy->width),
                                   plain(weight->values, dx->width), dx->values, dx->width});
}

KERNEL(dense_to_weight, Floats dy, Floats x, Floats dweight) {
    multiply_in_parallel((Product){dy->width, x->width, x->rows, transposed(dy->values, dy->width),
                                   plain(x->values, x->width), dweight->values, x->width});
}

KERNEL(dense_to_bias, Floats dy, Floats dbias) { sum_rows(dy->values, dy->rows, dy->width, dbias->values); }
