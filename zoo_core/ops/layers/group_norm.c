// Group norm over feature maps (N, C, ...). One task measures a group of an image and then applies what it found, while
// it is in the cache. `mean` and `inverse`, which is 1 over the deviation, are (N, groups).
#include "nchw.h"

typedef struct {
    Floats x, scale, shift, mean, inverse, out, dy;
    float eps, *sums;  // on the way back (N, 2, C): each image's share of the gradients of the scale and the shift
} Job;

#define BLOCK 1024  // sums are kept in doubles between blocks of this many values

// The sums of `values` and of `values` times (x - about). Without `values`, x - about stands in for them.
INLINE void measure(const float *x, long count, float about, const float *values, double sums[2]) {
    sums[0] = sums[1] = 0;
    for (long first = 0; first < count; first += BLOCK) {
        Vec plain[4] = {0}, weighted[4] = {0};  // four of each, so that no addition waits for the one before
        for (long at = first, end = MIN(first + BLOCK, count); at < end; at += 4 * LANES)
            UNROLLED(int v = 0; v < 4; v++) {
                long from = at + v * LANES, n = end - from;
                if (n <= 0) break;
                Vec centred = load(x + from, n) - about;
                if (n < LANES) centred = only(first_lanes(n), centred);
                Vec term = values ? load(values + from, n) : centred;
                plain[v] += term, weighted[v] += term * centred;
            }
        sums[0] += sum_of(plain[0] + plain[1] + plain[2] + plain[3]);
        sums[1] += sum_of(weighted[0] + weighted[1] + weighted[2] + weighted[3]);
    }
}

static void normalise_span(const Job *job, long span) {
    long groups = job->mean->width, each = job->scale->size / groups, area = area_of(job->x), count = each * area;
    EACH_ROW(row, span, job->mean->size, count) {
        const float *x = job->x->values + row * count;
        float *y = job->out->values + row * count;
        double sums[2];
        measure(x, count, 0, NULL, sums);
        float about = sums[0] / count;
        measure(x, count, about, NULL, sums);  // about the mean, so that a large one costs no digits
        double rest = sums[0] / count, variance = MAX(0, sums[1] / count - rest * rest);
        float mean = job->mean->values[row] = about + rest;
        float inverse = job->inverse->values[row] = 1 / sqrt(variance + job->eps);
        for (long c = row % groups * each, end = c + each; c < end; c++, x += area, y += area) {
            float gain = inverse * job->scale->values[c], shift = job->shift->values[c];
            EACH_VECTOR(at, n, area) store(y + at, n, (load(x + at, n) - mean) * gain + shift);
        }
    }
}

static void normalise_back_span(const Job *job, long span) {
    long groups = job->mean->width, channels = job->scale->size, each = channels / groups, area = area_of(job->x);
    EACH_ROW(row, span, job->mean->size, each * area) {
        long first = row % groups * each;
        const float *x = job->x->values + row * each * area, *dy = job->dy->values + row * each * area;
        const float *scale = job->scale->values + first, mean = job->mean->values[row];
        const float inverse = job->inverse->values[row];
        float *dx = job->out->values + row * each * area, *shares = job->sums + row / groups * 2 * channels + first;
        double sums[2], plain = 0, weighted = 0;
        for (long c = 0; c < each; c++) {
            measure(x + c * area, area, mean, dy + c * area, sums);
            shares[c] = sums[1] * inverse, shares[channels + c] = sums[0];
            plain += sums[0] * scale[c], weighted += sums[1] * scale[c];
        }
        float level = plain * inverse / (each * area), slope = weighted * inverse * inverse * inverse / (each * area);
        for (long c = 0; c < each; c++, x += area, dy += area, dx += area) {
            float gain = inverse * scale[c];
            EACH_VECTOR(at, n, area)
                store(dx + at, n, load(dy + at, n) * gain - level - (load(x + at, n) - mean) * slope);
        }
    }
}

KERNEL(group_norm, Floats x, Floats scale, Floats shift, Floats eps, Floats y, Floats mean, Floats inverse) {
    Job job = {x, scale, shift, mean, inverse, y, NULL, *eps->values};
    parallel(spans(mean->size, x->size / mean->size), normalise_span, &job);
}

KERNEL(group_norm_back, Floats x, Floats scale, Floats mean, Floats inverse, Floats dy, Floats dx, Floats dscale,
       Floats dshift) {
    long channels = scale->size;
    Job job = {x, scale, NULL, mean, inverse, dx, dy, .sums = shared_scratch(x->shape[0] * 2 * channels)};
    if (!job.sums) return;
    parallel(spans(mean->size, x->size / mean->size), normalise_back_span, &job);
    sum_rows(job.sums, x->shape[0], 2 * channels, job.sums);
    memcpy(dscale->values, job.sums, sizeof(float) * channels);
    memcpy(dshift->values, job.sums + channels, sizeof(float) * channels);
}
