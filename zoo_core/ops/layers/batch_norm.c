// Batch norm over feature maps whose channels come last, and then a clamp that stands for ReLU, ReLU6 or no activation.
#include "kernel.h"

typedef struct {
    float eps, momentum, low, high, measures;  // `measures` is 0 if the moving statistics stand in for the batch's
} Settings;

typedef struct {
    Floats x, shift;
    Settings settings;
    Floats statistics;  // (3, C): the mean, 1 over the deviation, and that times the scale
    Floats y, dy, dx, dscale, dshift;
    double *totals;
} Job;

// Sums are kept in doubles between blocks of this many rows.
#define BLOCK 256

// Adds up two sums for each channel over a span of rows. Forward they are of x and its square, about the first row so
// that a large mean costs no digits. Back they are of dz and dz (x - mean).
INLINE void measure(const Job *job, long span, const float *dy) {
    const float *statistics = job->statistics->values;
    long rows = job->x->rows, width = job->x->width, count = spans(rows, width);
    const Settings settings = job->settings;
    const float *x = job->x->values, *about = dy ? statistics : x, *gain = statistics + 2 * width,
                *shift = job->shift->values;
    double *totals = job->totals + 2 * span * width;
    float *sums = thread_scratch(2 * width);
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

static double *measured(Job *job, void (*task)(const Job *, long)) {
    long width = job->x->width, count = spans(job->x->rows, width);
    double *totals = job->totals = (double *)shared_scratch(4 * count * width);
    if (!totals) return NULL;
    parallel(count, task, job);
    for (long span = 1; span < count; span++)
        for (long at = 0; at < 2 * width; at++) totals[at] += totals[2 * span * width + at];
    return totals;
}

static void measure_span(const Job *job, long span) { measure(job, span, NULL); }

static void apply_span(const Job *job, long span) {
    long rows = job->x->rows, width = job->x->width;
    const Settings settings = job->settings;
    const float *x = job->x->values, *mean = job->statistics->values, *gain = mean + 2 * width,
                *shift = job->shift->values;
    float *y = job->y->values;
    EACH_ROW(row, span, rows, width)
        EACH_VECTOR(at, n, width) {
            Vec z = (load(x + row * width + at, n) - load(mean + at, n)) * load(gain + at, n) + load(shift + at, n);
            store(y + row * width + at, n, clamp(z, settings.low, settings.high));
        }
}

// The moving mean and variance are updated in place.
KERNEL(batch_norm, Floats x, Floats scale, Floats shift, Floats settings, Floats moving_mean, Floats moving_variance,
       Floats y, Floats statistics) {
    Job job = {x, shift, *(Settings *)settings->values, statistics, y};
    long rows = x->rows, width = x->width;
    float *means = moving_mean->values, *variances = moving_variance->values, *saved = statistics->values;
    double *totals = job.settings.measures ? measured(&job, measure_span) : NULL;
    bool shares = totals && shares_statistics();
    for (long c = 0; shares && c < width; c++) {  // each worker has its own first row, so measure from zero
        double about = x->values[c];
        totals[width + c] += about * (2 * totals[c] + rows * about), totals[c] += rows * about;
    }
    long all_rows = shares ? share_sums(totals, 2 * width, rows) : rows;
    for (long c = 0; c < width; c++) {
        double mean = means[c], variance = variances[c];
        if (totals) {
            mean = totals[c] / rows, variance = MAX(0, totals[width + c] / rows - mean * mean);
            if (!shares) mean += x->values[c];
            means[c] += job.settings.momentum * (mean - means[c]);
            variances[c] += job.settings.momentum * (variance * all_rows / MAX(all_rows - 1, 1) - variances[c]);
        }
        saved[c] = mean, saved[width + c] = 1 / sqrt(variance + job.settings.eps);
        saved[2 * width + c] = saved[width + c] * scale->values[c];
    }
    parallel(spans(rows, width), apply_span, &job);
}

static void measure_back_span(const Job *job, long span) { measure(job, span, job->dy->values); }

static void apply_back_span(const Job *job, long span) {
    long rows = job->x->rows, width = job->x->width;
    const Settings settings = job->settings;
    const float *x = job->x->values, *mean = job->statistics->values, *inverse = mean + width, *gain = inverse + width;
    const float *shift = job->shift->values, *dy = job->dy->values, *dscale = job->dscale->values,
                *dshift = job->dshift->values;
    float *dx = job->dx->values, share = settings.measures ? 1.f / rows : 0;
    EACH_ROW(row, span, rows, width)
        EACH_VECTOR(at, n, width) {
            Vec centred = load(x + row * width + at, n) - load(mean + at, n);
            Vec z = centred * load(gain + at, n) + load(shift + at, n);
            Vec dz = only((z > settings.low) & (z < settings.high), load(dy + row * width + at, n));
            Vec common = load(dshift + at, n) + centred * load(inverse + at, n) * load(dscale + at, n);
            store(dx + row * width + at, n, (dz - common * share) * load(gain + at, n));
        }
}

KERNEL(batch_norm_back, Floats x, Floats scale, Floats shift, Floats settings, Floats statistics, Floats dy, Floats dx,
       Floats dscale, Floats dshift) {
    Job job = {x, shift, *(Settings *)settings->values, statistics, NULL, dy, dx, dscale, dshift};
    long width = x->width;
    double *totals = measured(&job, measure_back_span);
    if (!totals) return;
    if (job.settings.measures) share_sums(totals, 2 * width, x->rows);
    for (long c = 0; c < width; c++)
        dscale->values[c] = totals[width + c] * statistics->values[width + c], dshift->values[c] = totals[c];
    parallel(spans(x->rows, width), apply_back_span, &job);
}
