// Batch norm over maps whose channels come last, and then a clamp that stands for ReLU, ReLU6 or no activation.
#include "kernel.h"

enum { X, SCALE, SHIFT, SETTINGS };
typedef struct {
    float eps, momentum, low, high, measures;  // `measures` is 0 if the moving statistics stand in for the batch's
} Settings;

// Sums are kept in doubles between blocks of this many rows.
#define BLOCK 256

// Adds up two sums for each channel over a span of rows. Forward they are of x and its square, about the first row so
// that a large mean costs no digits. Back they are of dz and dz (x - mean).
INLINE void measure(const Call *call, long span, const float *statistics, const float *dy) {
    long rows = ROWS(X), width = WIDTH(X), count = spans(rows, width);
    const Settings settings = *(Settings *)FLOATS(SETTINGS);
    const float *x = FLOATS(X), *about = dy ? statistics : x, *gain = statistics + 2 * width, *shift = FLOATS(SHIFT);
    double *totals = (double *)call->shared + 2 * span * width;
    float *sums = own_scratch(2 * width);
    if (!sums) return;
    memset(totals, 0, 2 * sizeof(double) * width);
    for (long row = rows * span / count, end = rows * (span + 1) / count; row < end;) {
        memset(sums, 0, 2 * sizeof(float) * width);
        for (long stop = MIN(row + BLOCK, end); row < stop; row++)
            EACH_VECTOR(at, n, width) {
                Vec centred = load(x + row * width + at, n) - load(about + at, n), first = centred;
                if (dy) {
                    Vec z = centred * load(gain + at, n) + load(shift + at, n);
                    first = only((z > settings.low) & (z < settings.high), load(dy + row * width + at, n));
                }
                add_to(sums + at, n, first), add_to(sums + width + at, n, first * centred);
            }
        for (long at = 0; at < 2 * width; at++) totals[at] += sums[at];
    }
}

static double *measured(Call *call, void (*task)(const Call *, long)) {
    long width = WIDTH(X), count = spans(ROWS(X), width);
    double *totals = (double *)(call->shared = shared_scratch(4 * count * width));
    if (!totals) return NULL;
    parallel(count, task, call);
    for (long span = 1; span < count; span++)
        for (long at = 0; at < 2 * width; at++) totals[at] += totals[2 * span * width + at];
    return totals;
}

static void measure_span(const Call *call, long span) { measure(call, span, FLOATS(7), NULL); }

static void apply_span(const Call *call, long span) {
    long rows = ROWS(X), width = WIDTH(X);
    const Settings settings = *(Settings *)FLOATS(SETTINGS);
    const float *x = FLOATS(X), *mean = FLOATS(7), *gain = mean + 2 * width, *shift = FLOATS(SHIFT);
    float *y = FLOATS(6);
    EACH_ROW(row, span, rows, width)
        EACH_VECTOR(at, n, width) {
            Vec z = (load(x + row * width + at, n) - load(mean + at, n)) * load(gain + at, n) + load(shift + at, n);
            store(y + row * width + at, n, clamp(z, settings.low, settings.high));
        }
}

// x, scale, shift, settings, moving mean, moving variance -> y, statistics. The moving two are updated in place.
// The statistics are (3, C): the mean, 1 over the deviation, and that times the scale.
KERNEL(batch_norm) {
    long rows = ROWS(X), width = WIDTH(X);
    const Settings *settings = (Settings *)FLOATS(SETTINGS);
    float *moving_mean = FLOATS(4), *moving_variance = FLOATS(5), *statistics = FLOATS(7);
    double *totals = settings->measures ? measured(call, measure_span) : NULL;
    for (long c = 0; c < width; c++) {
        double mean = moving_mean[c], variance = moving_variance[c];
        if (totals) {
            mean = totals[c] / rows, variance = MAX(0, totals[width + c] / rows - mean * mean), mean += FLOATS(X)[c];
            moving_mean[c] += settings->momentum * (mean - moving_mean[c]);
            moving_variance[c] += settings->momentum * (variance * rows / MAX(rows - 1, 1) - moving_variance[c]);
        }
        statistics[c] = mean, statistics[width + c] = 1 / sqrt(variance + settings->eps);
        statistics[2 * width + c] = statistics[width + c] * FLOATS(SCALE)[c];
    }
    parallel(spans(rows, width), apply_span, call);
}

static void measure_back_span(const Call *call, long span) { measure(call, span, FLOATS(4), FLOATS(5)); }

static void apply_back_span(const Call *call, long span) {
    long rows = ROWS(X), width = WIDTH(X);
    const Settings settings = *(Settings *)FLOATS(SETTINGS);
    const float *x = FLOATS(X), *mean = FLOATS(4), *inverse = mean + width, *gain = inverse + width;
    const float *shift = FLOATS(SHIFT), *dy = FLOATS(5), *dscale = FLOATS(7), *dshift = FLOATS(8);
    float *dx = FLOATS(6), share = settings.measures ? 1.f / rows : 0;
    EACH_ROW(row, span, rows, width)
        EACH_VECTOR(at, n, width) {
            Vec centred = load(x + row * width + at, n) - load(mean + at, n);
            Vec z = centred * load(gain + at, n) + load(shift + at, n);
            Vec dz = only((z > settings.low) & (z < settings.high), load(dy + row * width + at, n));
            Vec common = load(dshift + at, n) + centred * load(inverse + at, n) * load(dscale + at, n);
            store(dx + row * width + at, n, (dz - common * share) * load(gain + at, n));
        }
}

// x, scale, shift, settings, statistics, dy -> dx, dscale, dshift
KERNEL(batch_norm_back) {
    long width = WIDTH(X);
    double *totals = measured(call, measure_back_span);
    if (!totals) return;
    for (long c = 0; c < width; c++) FLOATS(7)[c] = totals[width + c] * FLOATS(4)[width + c], FLOATS(8)[c] = totals[c];
    parallel(spans(ROWS(X), width), apply_back_span, call);
}
