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

static void normalise_span(const Job *job, long span) {
    long channels = job->scale->size, count = job->x->size / channels, area = count / job->x->shape[0];
    const float *x = job->x->values;
    float *y = job->out->values;
    EACH_ROW(c, span, channels, count) {
        float *moving_mean = job->moving_mean->values + c, *moving_variance = job->moving_variance->values + c;
        double mean = *moving_mean, variance = *moving_variance, sums[2];
        if (job->settings.measures) {  // the second pass is about the mean, so that a large one costs no digits
            measure(job->x, c, area, 0, NULL, sums);
            float about = sums[0] / count;
            measure(job->x, c, area, about, NULL, sums);
            mean = sums[0] / count, variance = MAX(0, sums[1] / count - mean * mean), mean += about;
            *moving_mean += job->settings.momentum * (mean - *moving_mean);
            *moving_variance += job->settings.momentum * (variance * count / MAX(count - 1, 1) - *moving_variance);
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
        measure(job->x, c, area, mean, dy, sums);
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
    parallel(spans(scale->size, x->size / scale->size), normalise_span, &job);
}

KERNEL(nchw_norm_back, Floats x, Floats scale, Floats shift, Floats settings, Floats statistics, Floats dy, Floats dx,
       Floats dscale, Floats dshift) {
    Job job = {x, scale, shift, *(Settings *)settings->values, statistics, NULL, NULL, dx, dy, dscale, dshift};
    parallel(spans(scale->size, x->size / scale->size), normalise_back_span, &job);
}
