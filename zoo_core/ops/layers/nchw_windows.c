// Windows over each plane of feature maps (N, C, H, W) on its own: depthwise convolutions, and pooling.
//
// A task transposes as many planes as a vector has lanes into a padded map of vectors. Any window then runs at the full
// width of the machine, whatever its stride and however small the map.
#include "nchw.h"

// MEAN divides by the values that lie inside the map, and PADDED_MEAN by the size of the window.
typedef enum { LARGEST, MEAN, PADDED_MEAN, WEIGHTED } Kind;

typedef struct {
    Pass pass;
    Kind kind;
    Window window;
    Floats x, y;
    const float *weight;
    float *found;  // y, dx, or the weight's gradient for each image
} Job;

typedef struct {
    Vec *padded, *gradient, *y, *weights;  // `gradient` is laid out as `padded` is
    long *offsets, taps, across;           // where each tap lies in `padded`, whose lines are `across` long
} Buffers;

// How many taps of a window that starts at `first` lie from 0 to `size`.
INLINE long inside(long first, long taps, long size) { return MIN(first + taps, size) - MAX(first, 0); }

INLINE void slide(const Job *job, Buffers m, const Kind kind, const Pass pass) {
    const Window w = job->window;
    long height = job->y->shape[2], width = job->y->shape[3];
    for (long i = 0; i < height; i++)
        for (long j = 0; j < width; j++) {
            long corner = i * w.stride_down * m.across + j * w.stride_across;
            Vec *x = m.padded + corner, *dx = m.gradient + corner, *y = m.y + i * width + j, result = {0};
            float share = 1.f / m.taps;
            if (kind == MEAN)
                share = 1.f / (inside(i * w.stride_down - w.top, w.height, job->x->shape[2]) *
                               inside(j * w.stride_across - w.left, w.width, job->x->shape[3]));
            if (kind == LARGEST) {
                result = splat(-INFINITY);
                for (long t = 0; t < m.taps; t++) {
                    Vec seen = x[m.offsets[t]];
                    result = pick((seen > result) | (seen != seen), seen, result);
                }
            }
            Vec dy = pass == FORWARD ? splat(0) : *y;
            for (long t = 0; t < m.taps && !(kind == LARGEST && pass == FORWARD); t++) {
                long at = m.offsets[t];
                if (pass == TO_WEIGHT) m.weights[t] += x[at] * dy;
                else if (pass == FORWARD) result += kind == WEIGHTED ? x[at] * m.weights[t] : x[at] * share;
                else if (kind != LARGEST) dx[at] += kind == WEIGHTED ? dy * m.weights[t] : dy * share;
                else
                    dx[at] += only(x[at] == result, dy),
                        dy = only(x[at] != result, dy);  // of equals, the first takes it
            }
            if (pass == FORWARD) *y = result;
        }
}

static void work_on_planes(const Job *job, long task) {
    const Window w = job->window;
    long channels = job->x->shape[1], height = job->x->shape[2], width = job->x->shape[3];
    long image = task / CEIL_DIV(channels, LANES), first = task % CEIL_DIV(channels, LANES) * LANES;
    long count = MIN(LANES, channels - first), plane = image * channels + first;
    long area = job->y->shape[2] * job->y->shape[3], taps = w.height * w.width;
    long down = MAX(w.top + height, (job->y->shape[2] - 1) * w.stride_down + (w.height - 1) * w.dilation_down + 1);
    long across = MAX(w.left + width, (job->y->shape[3] - 1) * w.stride_across + (w.width - 1) * w.dilation_across + 1);
    bool back = job->pass == TO_INPUT, reads_x = !back || job->kind == LARGEST;
    Vec *room = (Vec *)thread_scratch(((reads_x + back) * down * across + area + 2 * taps) * LANES);
    if (!room) return;
    Buffers m = {.padded = room, .gradient = room + (reads_x && back) * down * across, .taps = taps, .across = across};
    m.y = m.gradient + down * across, m.weights = m.y + area, m.offsets = (long *)(m.weights + taps);
    for (long t = 0; t < taps; t++)
        m.offsets[t] = t / w.width * w.dilation_down * across + t % w.width * w.dilation_across;

    long corner = w.top * across + w.left;
    if (back) memset(m.gradient, 0, sizeof(Vec) * down * across);
    for (long at = 0; reads_x && at < down * across; at++) m.padded[at] = splat(job->kind == LARGEST ? -INFINITY : 0);
    for (long i = 0; reads_x && i < height; i++)
        transpose(job->x->values + (plane * height + i) * width, height * width, count, width,
                  (float *)(m.padded + corner + i * across), LANES);
    memset(m.weights, 0, sizeof(Vec) * taps);
    if (job->weight) transpose(job->weight + first * taps, taps, count, taps, (float *)m.weights, LANES);
    if (job->pass != FORWARD) transpose(job->y->values + plane * area, area, count, area, (float *)m.y, LANES);

#define SLIDE(KIND, PASS) \
    if (job->kind == KIND && job->pass == PASS) slide(job, m, KIND, PASS)
    SLIDE(WEIGHTED, FORWARD);
    SLIDE(WEIGHTED, TO_INPUT);
    SLIDE(WEIGHTED, TO_WEIGHT);
    SLIDE(LARGEST, FORWARD);
    SLIDE(LARGEST, TO_INPUT);
    if (job->kind == MEAN || job->kind == PADDED_MEAN) slide(job, m, job->kind, job->pass);

    if (job->pass == FORWARD) transpose((float *)m.y, LANES, area, count, job->found + plane * area, area);
    if (job->pass == TO_WEIGHT) transpose((float *)m.weights, LANES, taps, count, job->found + plane * taps, taps);
    for (long i = 0; back && i < height; i++)
        transpose((float *)(m.gradient + corner + i * across), LANES, width, count,
                  job->found + (plane * height + i) * width, height * width);
}

static void run(Job job) { parallel(job.x->shape[0] * CEIL_DIV(job.x->shape[1], LANES), work_on_planes, &job); }

void convolve_each_plane(Pass pass, Window window, Floats x, Floats weight, Floats y) {
    float *found = pass == TO_WEIGHT ? shared_scratch(x->shape[0] * weight->size) : (pass == FORWARD ? y : x)->values;
    if (!found) return;
    run((Job){pass, WEIGHTED, window, x, y, pass == TO_WEIGHT ? NULL : weight->values, found});
    if (pass == TO_WEIGHT) sum_rows(found, x->shape[0], weight->size, weight->values);
}

KERNEL(nchw_pool, Floats x, Ints window, Ints kind, Floats y) {
    run((Job){FORWARD, *kind->values, *(Window *)window->values, x, y, NULL, y->values});
}

KERNEL(nchw_pool_back, Floats x, Ints window, Ints kind, Floats dy, Floats dx) {
    run((Job){TO_INPUT, *kind->values, *(Window *)window->values, x, dy, NULL, dx->values});
}
