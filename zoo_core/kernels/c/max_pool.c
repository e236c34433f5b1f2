// The largest of each 2 x 2 window of maps (N, H, W, C). An odd last row or column is left out.
#include "kernel.h"

INLINE void pool_span(const Call *call, long span, bool back) {
    long height = AXIS(0, 1), width = AXIS(0, 2), channels = AXIS(0, 3), rows = ROWS(1), across = width / 2;
    const long corners[4] = {0, channels, width * channels, (width + 1) * channels};
    const float *x = FLOATS(0);
    EACH_ROW(pixel, span, rows, channels) {
        long line = pixel / across, image = line / (height / 2);
        long window = ((image * height + line % (height / 2) * 2) * width + pixel % across * 2) * channels;
        EACH_VECTOR(at, n, channels) {
            Vec seen[4], largest = splat(-INFINITY);
            UNROLLED(int i = 0; i < 4; i++) {
                seen[i] = load(x + window + corners[i] + at, n);
                largest = pick((seen[i] > largest) | (seen[i] != seen[i]), seen[i], largest);
            }
            if (!back) {
                store(FLOATS(1) + pixel * channels + at, n, largest);
                continue;
            }
            Vec left = load(FLOATS(1) + pixel * channels + at, n);  // of equals, the first takes it all
            UNROLLED(int i = 0; i < 4; i++) {
                store(FLOATS(2) + window + corners[i] + at, n, only(seen[i] == largest, left));
                left = only(seen[i] != largest, left);
            }
        }
    }
}

static void forward_span(const Call *call, long span) { pool_span(call, span, false); }
static void back_span(const Call *call, long span) { pool_span(call, span, true); }

// x -> y
KERNEL(max_pool) { parallel(spans(ROWS(1), WIDTH(1)), forward_span, call); }

// x, dy -> dx
KERNEL(max_pool_back) {
    if (AXIS(0, 1) % 2 || AXIS(0, 2) % 2) memset(FLOATS(2), 0, sizeof(float) * size_of(call, 2));
    parallel(spans(ROWS(1), WIDTH(1)), back_span, call);
}
