// A transposed convolution of feature maps x (N, inputs, H, W) with a weight (inputs, outputs / groups, KH, KW). It is
// the way back through a convolution, so its x is that one's y.
#include "nchw.h"

KERNEL(transposed_convolution, Floats x, Floats weight, Ints window, Floats y) {
    convolve_planes(TO_INPUT, y, weight, window, NULL, x);
}

KERNEL(transposed_convolution_with_bias, Floats x, Floats weight, Ints window, Floats bias, Floats y) {
    convolve_planes(TO_INPUT, y, weight, window, bias->values, x);
}

KERNEL(transposed_convolution_to_input, Floats x, Floats weight, Ints window, Floats dy, Floats dx) {
    convolve_planes(FORWARD, dy, weight, window, NULL, dx);
}

KERNEL(transposed_convolution_to_weight, Floats x, Floats weight, Ints window, Floats dy, Floats dweight) {
    convolve_planes(TO_WEIGHT, dy, dweight, window, NULL, x);
}
