// Cuts each plane of feature maps (N, C, H, W) into as many windows as y has pixels, and takes the mean of each. Where
// a side does not divide evenly, neighbours overlap. With one window, y may be (N, C).
#include "nchw.h"

typedef struct {
    Floats x, y;  // or their gradients
    long down, across;
    bool back;
} Job;

INLINE float sum_values(const float *values, long count) {
    double total = 0;
    for (long first = 0; first < count; first += 256) {
        Vec sum = {0};
        EACH_VECTOR(at, n, MIN(256, count - first)) sum += load(values + first + at, n);
        total += sum_of(sum);
    }
    return total;
}

static void pool_span(const Job *job, long span) {
    long height = height_of(job->x), width = job->x->width, area = height * width;
    long down = job->down, across = job->across;
    EACH_ROW(plane, span, job->x->size / area, area) {
        float *x = job->x->values + plane * area, *y = job->y->values + plane * down * across;
        if (down * across == 1) {
            if (job->back) fill(x, area, *y / area);
            else *y = sum_values(x, area) / area;
            continue;
        }
        if (job->back) fill(x, area, 0);
        for (long i = 0; i < down; i++)
            for (long j = 0; j < across; j++, y++) {
                long top = i * height / down, lines = CEIL_DIV((i + 1) * height, down) - top;
                long left = j * width / across, columns = CEIL_DIV((j + 1) * width, across) - left;
                float total = 0, share = 1.f / (lines * columns), *line = x + top * width + left;
                for (long done = 0; done < lines; done++, line += width)
                    if (!job->back) total += sum_values(line, columns);
                    else EACH_VECTOR(at, n, columns) add_to(line + at, n, splat(*y * share));
                if (!job->back) *y = total * share;
            }
    }
}

static void pool(Floats x, Floats y, bool back) {
    long across = area_of(y) == 1 ? 1 : y->width;
    parallel(spans(x->size / area_of(x), area_of(x)), pool_span, (&(Job){x, y, area_of(y) / across, across, back}));
}

KERNEL(adaptive_pool, Floats x, Floats y) { pool(x, y, false); }

KERNEL(adaptive_pool_back, Floats x, Floats dy, Floats dx) { pool(dx, dy, true); }
