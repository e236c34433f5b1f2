// A convolution of feature maps x (N, H, W, inputs) with a weight (outputs, inputs or 1, K, K), padded by K / 2.
#pragma once
#include "nchw.h"

typedef struct {
    Pass pass;
    long images, height, width, inputs, out_height, out_width, outputs, kernel, stride;
    float *x, *weight, *y, *scratch;
    const float *bias;  // NULL, or added to the map that is worked out
    bool nchw;          // only for Winograd: the maps are (N, channels, H, W) instead
} Convolution;

void convolve_depthwise(Convolution c);  // K is 3
void convolve_winograd(Convolution c);   // K is 3, and the stride 1
