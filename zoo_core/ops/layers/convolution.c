// Chooses how to convolve, and does the general case: windows laid out as rows, then one matrix product.
#include "convolution.h"

#define WINDOW_VALUES (1 << 20)  // laid out at a time

// One line of the windows, (out_width, inputs K K), from x; or, for the gradient of x, added back into it.
static void lay_out_line(const Convolution *c, long line) {
    long area = c->kernel * c->kernel, image = line / c->out_height, top = line % c->out_height * c->stride;
    float *window = c->scratch + line * c->out_width * c->inputs * area;
    for (long column = 0; column < c->out_width; column++, window += c->inputs * area)
        for (long down = 0; down < c->kernel; down++)
            for (long across = 0; across < c->kernel; across++) {
                long i = top + down - c->kernel / 2, j = column * c->stride + across - c->kernel / 2;
                bool inside = i >= 0 && i < c->height && j >= 0 && j < c->width;
                long pixel = ((image * c->height + i) * c->width + j) * c->inputs;
                float *tap = window + down * c->kernel + across;
                for (long channel = 0; channel < c->inputs; channel++)
                    if (c->pass != TO_INPUT) tap[channel * area] = inside ? c->x[pixel + channel] : 0;
                    else if (inside) c->x[pixel + channel] += tap[channel * area];
            }
}

static void add_back_image(const Convolution *c, long image) {
    long size = c->height * c->width * c->inputs;
    memset(c->x + image * size, 0, sizeof(float) * size);
    for (long line = 0; line < c->out_height; line++) lay_out_line(c, image * c->out_height + line);
}

static void convolve_by_windows(Convolution c) {
    long depth = c.inputs * c.kernel * c.kernel, area = c.out_height * c.out_width, outputs = c.outputs;
    bool pointwise = c.kernel == 1 && c.stride == 1;  // x is its own windows
    long at_once = pointwise ? c.images : MIN(CEIL_DIV(WINDOW_VALUES, area * depth), c.images);
    float *windows = c.scratch = pointwise ? c.x : shared_scratch(at_once * area * depth);
    for (long first = 0; windows && first < c.images; first += at_once) {
        long images = MIN(at_once, c.images - first), rows = images * area;
        if (!pointwise && c.pass != TO_INPUT) parallel(images * c.out_height, lay_out_line, &c);
        multiply_in_parallel(
            c.pass == FORWARD
                ? (Product){rows, outputs, depth, plain(windows, depth), transposed(c.weight, depth), c.y, outputs,
                            c.bias}
            : c.pass == TO_INPUT
                ? (Product){rows, depth, outputs, plain(c.y, outputs), plain(c.weight, depth), windows, depth}
                : (Product){outputs, depth, rows, transposed(c.y, outputs), plain(windows, depth), c.weight, depth,
                            .add = first > 0});
        if (!pointwise && c.pass == TO_INPUT) parallel(images, add_back_image, &c);
        c.x += images * c.height * c.width * c.inputs, c.y += rows * outputs;
    }
}

static void convolve(Pass pass, Floats x, Floats weight, Ints stride, const float *bias, Floats y) {
    Convolution c = {
        .pass = pass,
        .images = x->shape[0],
        .height = x->shape[1],
        .width = x->shape[2],
        .inputs = x->width,
        .out_height = y->shape[1],
        .out_width = y->shape[2],
        .outputs = y->width,
        .kernel = weight->width,
        .stride = *stride->values,
        .x = x->values,
        .weight = weight->values,
        .y = y->values,
        .bias = bias,
    };
    if (weight->shape[1] != c.inputs) convolve_depthwise(c);
    else if (c.kernel == 3 && c.stride == 1 && c.inputs >= 8) convolve_winograd(c);
    else convolve_by_windows(c);
}

KERNEL(convolution, Floats x, Floats weight, Ints stride, Floats y) { convolve(FORWARD, x, weight, stride, NULL, y); }

KERNEL(convolution_with_bias, Floats x, Floats weight, Ints stride, Floats bias, Floats y) {
    convolve(FORWARD, x, weight, stride, bias->values, y);
}

KERNEL(convolution_to_input, Floats x, Floats weight, Ints stride, Floats dy, Floats dx) {
    convolve(TO_INPUT, dx, weight, stride, NULL, dy);
}

KERNEL(convolution_to_weight, Floats x, Floats weight, Ints stride, Floats dy, Floats dweight) {
    convolve(TO_WEIGHT, x, dweight, stride, NULL, dy);
}

KERNEL(convolution_to_bias, Floats dy, Floats dbias) { sum_rows(dy->values, dy->rows, dy->width, dbias->values); }
