// Batch norm over feature maps (N, C, ...). One task measures a channel and then applies what it found, while it is in
// the cache.
#include "kernel.h"

typedef struct {
    float eps, momentum, measures;  // `measures` is 0 if the moving statistics stand in for the batch's
} Settings;

typedef struct {
    Floats x, scale, shift;
    Settings settings;
    Floats statistics;  // (2, C): the mean, and 1 over the deviation
    Floats moving_mean, moving_variance, out, dy, dscale, dshift;
    double *shared;  // two sums for each channel, if the workers have measured together
    long all_count;
} Job;

// Steps `first` through the places at which the channel's planes start.
#define EACH_PLANE(first, x, channel, area) \
    for (long first = (channel) * (area); first < (x)->size; first += (x)->shape[1] * (area))

// The sums of `values` and of `values` times (x - about). Without `values`, x - about stands in for them.
INLINE void measure(Floats x, long channel, long area, float about, const float *values, double sums[2]) {
    sums[0] = sums[1] = 0;
    EACH_PLANE(first, x, channel, area) {
        Vec plain = {0}, weighted = {0};
        EACH_VECTOR(at, n, area) {
            Vec centred = only(first_lanes(n), load(x->values + first + at, n) - about);
            Vec term = values ? load(values + first + at, n) : centred;
            plain += term, weighted += term * centred;
        }
        sums[0] += sum_of(plain), sums[1] += sum_of(weighted);
    }
}

// The second pass is about the mean, so that a large one costs no digits.
INLINE void moments(Floats x, long channel, long area, double *mean, double *variance) {
    double sums[2], count = x->shape[0] * area;
    measure(x, channel, area, 0, NULL, sums);
    float about = sums[0] / count;
    measure(x, channel, area, about, NULL, sums);
    double rest = sums[0] / count;
    *variance = MAX(0, sums[1] / count - rest * rest), *mean = rest + about;
}

static void measure_span(const Job *job, long span) {
    long channels = job->scale->size, count = job->x->size / channels, area = count / job->x->shape[0];
    EACH_ROW(c, span, channels, count) {
        double mean, variance, *sums = job->shared + 2 * c;
        if (job->dy) measure(job->x, c, area, job->statistics->values[c], job->dy->values, sums);
        else {
            moments(job->x, c, area, &mean, &variance);
            sums[0] = count * mean, sums[1] = count * (variance + mean * mean);
        }
    }
}

static void run(Job *job, void (*task)(const Job *, long)) {
    long channels = job->scale->size, count = job->all_count = job->x->size / channels;
    if (job->settings.measures && shares_statistics()) {
        if (!(job->shared = (double *)shared_scratch(4 * channels))) return;
        parallel(spans(channels, count), measure_span, job);
        job->all_count = share_sums(job->shared, 2 * channels, count);
    }
    parallel(spans(channels, count), task, job);
}

static void normalise_span(const Job *job, long span) {
    long channels = job->scale->size, count = job->x->size / channels, area = count / job->x->shape[0];
    const float *x = job->x->values;
    float *y = job->out->values;
    EACH_ROW(c, span, channels, count) {
        float *moving_mean = job->moving_mean->values + c, *moving_variance = job->moving_variance->values + c;
        double mean = *moving_mean, variance = *moving_variance, all = job->all_count;
        if (job->settings.measures) {
            const double *sums = job->shared;
            if (sums) mean = sums[2 * c] / count, variance = MAX(0, sums[2 * c + 1] / count - mean * mean);
            else moments(job->x, c, area, &mean, &variance);
            *moving_mean += job->settings.momentum * (mean - *moving_mean);
            *moving_variance += job->settings.momentum * (variance * all / MAX(all - 1, 1) - *moving_variance);
        }
        float centre = job->statistics->values[c] = mean;
        float inverse = job->statistics->values[channels + c] = 1 / sqrt(variance + job->settings.eps);
        float gain = inverse * job->scale->values[c], shift = job->shift->values[c];
        EACH_PLANE(first, job->x, c, area)
        EACH_VECTOR(at, n, area) store(y + first + at, n, (load(x + first + at, n) - centre) * gain + shift);
    }
}

static void normalise_back_span(const Job *job, long span) {
    long channels = job->scale->size, count = job->x->size / channels, area = count / job->x->shape[0];
    const float *x = job->x->values, *dy = job->dy->values;
    float *dx = job->out->values;
    EACH_ROW(c, span, channels, count) {
        float mean = job->statistics->values[c], inverse = job->statistics->values[channels + c];
        double sums[2], share = job->settings.measures ? 1. / count : 0;
        if (job->shared) memcpy(sums, job->shared + 2 * c, sizeof sums);
        else measure(job->x, c, area, mean, dy, sums);
        job->dshift->values[c] = sums[0], job->dscale->values[c] = sums[1] * inverse;
        float gain = inverse * job->scale->values[c], level = sums[0] * share;
        float slope = sums[1] * inverse * inverse * share;
        EACH_PLANE(first, job->x, c, area)
        EACH_VECTOR(at, n, area) {
            Vec centred = load(x + first + at, n) - mean;
            store(dx + first + at, n, (load(dy + first + at, n) - level - centred * slope) * gain);
        }
    }
}

// The moving mean and variance are updated in place.
KERNEL(nchw_norm, Floats x, Floats scale, Floats shift, Floats settings, Floats moving_mean, Floats moving_variance,
       Floats y, Floats statistics) {
    Job job = {x, scale, shift, *(Settings *)settings->values, statistics, moving_mean, moving_variance, y};
    run(&job, normalise_span);
}

KERNEL(nchw_norm_back, Floats x, Floats scale, Floats shift, Floats settings, Floats statistics, Floats dy, Floats dx,
       Floats dscale, Floats dshift) {
    Job job = {x, scale, shift, *(Settings *)settings->values, statistics, NULL, NULL, dx, dy, dscale, dshift};
    run(&job, normalise_back_span);
}
