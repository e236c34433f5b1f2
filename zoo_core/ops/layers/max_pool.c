// The largest of each 2 x 2 window of feature maps (N, H, W, C). An odd last row or column is left out.
#include "kernel.h"

typedef struct {
    Floats x, y, dx;  // on the way back, y is its gradient
} Job;

INLINE void pool_span(const Job *job, long span, bool back) {
    long height = job->x->shape[1], width = job->x->shape[2], channels = job->x->shape[3], rows = job->y->rows,
         across = width / 2;
    const long corners[4] = {0, channels, width * channels, (width + 1) * channels};
    const float *x = job->x->values;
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
                store(job->y->values + pixel * channels + at, n, largest);
                continue;
            }
            Vec left = load(job->y->values + pixel * channels + at, n);  // of equals, the first takes it all
            UNROLLED(int i = 0; i < 4; i++) {
                store(job->dx->values + window + corners[i] + at, n, only(seen[i] == largest, left));
                left = only(seen[i] != largest, left);
            }
        }
    }
}

static void forward_span(const Job *job, long span) { pool_span(job, span, false); }
static void back_span(const Job *job, long span) { pool_span(job, span, true); }

KERNEL(max_pool, Floats x, Floats y) {
    Job job = {x, y};
    parallel(spans(y->rows, y->width), forward_span, &job);
}

KERNEL(max_pool_back, Floats x, Floats dy, Floats dx) {
    Job job = {x, dy, dx};
    if (x->shape[1] % 2 || x->shape[2] % 2) memset(dx->values, 0, sizeof(float) * dx->size);
    parallel(spans(dy->rows, dy->width), back_span, &job);
}
