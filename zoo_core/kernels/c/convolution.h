// A convolution of maps x (N, H, W, inputs) with a weight (outputs, inputs or 1, K, K), padded by K / 2.
#pragma once
#include "kernel.h"

// Of x, the weight and y, two are given. The third is worked out: y itself, or the gradient of x or of the weight.
typedef enum { FORWARD, TO_INPUT, TO_WEIGHT } Pass;

typedef struct {
    Pass pass;
    long images, height, width, inputs, out_height, out_width, outputs, kernel, stride;
    float *x, *weight, *y, *scratch;
} Convolution;

void convolve_depthwise(Convolution c);  // K is 3
void convolve_winograd(Convolution c);   // K is 3, and the stride 1
