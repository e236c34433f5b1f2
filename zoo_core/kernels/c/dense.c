// A dense layer. Shapes: x (T, inputs), weight (outputs, inputs), y (T, outputs).
#include "kernel.h"

static void forward(Call *call, const float *bias, float *y) {
    long inputs = WIDTH(1), outputs = AXIS(1, 0);
    multiply_in_parallel(
        (Product){ROWS(0), outputs, inputs, plain(FLOATS(0), inputs), turned(FLOATS(1), inputs), y, outputs, bias});
}

// x, weight -> y
KERNEL(dense) { forward(call, NULL, FLOATS(2)); }

// x, weight, bias -> y
KERNEL(dense_with_bias) { forward(call, FLOATS(2), FLOATS(3)); }

// dy, weight -> dx
KERNEL(dense_to_input) {
    long inputs = WIDTH(1), outputs = AXIS(1, 0);
    multiply_in_parallel(
        (Product){ROWS(0), inputs, outputs, plain(FLOATS(0), outputs), plain(FLOATS(1), inputs), FLOATS(2), inputs});
}

// dy, x -> dweight
KERNEL(dense_to_weight) {
    long inputs = WIDTH(1), outputs = WIDTH(0);
    multiply_in_parallel(
        (Product){outputs, inputs, ROWS(0), turned(FLOATS(0), outputs), plain(FLOATS(1), inputs), FLOATS(2), inputs});
}

// dy -> dbias
KERNEL(dense_to_bias) { sum_rows(FLOATS(0), ROWS(0), WIDTH(0), FLOATS(1)); }
