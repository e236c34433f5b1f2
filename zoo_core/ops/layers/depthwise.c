// A 3 x 3 convolution of each channel on its own. The scratch holds a pixel of zeros, which stands for whatever lies
// outside a map, and then the weights as (9, C): once, or for their gradient once for each span.
#include "convolution.h"

// The line or column that tap `tap` of position `at` meets on the other side, or -1.
INLINE long met(const Convolution *c, long at, int tap, long size) {
    long other = at * c->stride + tap - 1;
    if (c->pass == TO_INPUT) {
        other = at + 1 - tap;
        if (c->stride > 1) other = other >= 0 && (int)other % (int)c->stride == 0 ? (int)other / (int)c->stride : -1;
    }
    return other < size ? other : -1;
}

static void convolve_span(const Convolution *c, long span) {
    bool back = c->pass == TO_INPUT;
    long channels = c->inputs, height = back ? c->height : c->out_height, width = back ? c->width : c->out_width;
    long far_height = back ? c->out_height : c->height, far_width = back ? c->out_width : c->width;
    const float *zeros = c->scratch, *far = back ? c->y : c->x;
    float *near = back ? c->x : c->y, *weights = c->scratch + channels;
    if (c->pass == TO_WEIGHT) memset(weights += span * 9 * channels, 0, 9 * sizeof(float) * channels);
    EACH_ROW(line, span, c->images * height, width * channels) {
        const float *lines[3], *taps[9];
        for (int down = 0; down < 3; down++) {
            long i = met(c, line % height, down, far_height);
            lines[down] = i < 0 ? NULL : far + (line / height * far_height + i) * far_width * channels;
        }
        for (long column = 0; column < width; column++) {
            UNROLLED(int across = 0; across < 3; across++) {
                long j = met(c, column, across, far_width);
                UNROLLED(int down = 0; down < 3; down++)
                    taps[3 * down + across] = lines[down] && j >= 0 ? lines[down] + j * channels : zeros;
            }
            float *pixel_values = near + (line * width + column) * channels;
            if (c->pass == TO_WEIGHT)
                EACH_VECTOR(at, n, channels) {
                    Vec dy = load(pixel_values + at, n);
                    UNROLLED(int t = 0; t < 9; t++) add_to(weights + t * channels + at, n, dy * load(taps[t] + at, n));
                }
            else
                EACH_VECTOR(at, n, channels) {
                    Vec sum = c->bias ? load(c->bias + at, n) : splat(0);
                    UNROLLED(int t = 0; t < 9; t++) sum += load(weights + t * channels + at, n) * load(taps[t] + at, n);
                    store(pixel_values + at, n, sum);
                }
        }
    }
}

void convolve_depthwise(Convolution c) {
    long channels = c.inputs, size = 9 * channels;
    long count = c.pass == TO_INPUT ? spans(c.images * c.height, c.width * channels)
                                    : spans(c.images * c.out_height, c.out_width * channels);
    if (!(c.scratch = shared_scratch(channels + size * (c.pass == TO_WEIGHT ? count : 1)))) return;
    float *by_tap = c.scratch + channels;
    memset(c.scratch, 0, sizeof(float) * channels);
    for (long at = 0; c.pass != TO_WEIGHT && at < size; at++) by_tap[at % 9 * channels + at / 9] = c.weight[at];
    parallel(count, convolve_span, &c);
    if (c.pass != TO_WEIGHT) return;
    sum_rows(by_tap, count, size, by_tap);
    for (long at = 0; at < size; at++) c.weight[at] = by_tap[at % 9 * channels + at / 9];
}
