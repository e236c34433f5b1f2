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
    const float *bias;
} Job;

typedef struct {
    Vec *padded, *gradient, *y, *weights;  // `gradient` is laid out as `padded` is
    long *offsets, taps, across;           // where each tap lies in `padded`, whose lines are `across` long
    Vec bias;
} Buffers;

// How many taps of a window that starts at `first` lie from 0 to `size`.
INLINE long inside(long first, long taps, long size) { return MIN(first + taps, size) - MAX(first, 0); }

INLINE Vec larger(Vec largest, Vec seen) { return pick((seen > largest) | (seen != seen), seen, largest); }

INLINE void slide(const Job *job, Buffers m, const Kind kind, const Pass pass) {
    const Window w = job->window;
    long height = height_of(job->y), width = job->y->width, x_height = height_of(job->x);
    for (long i = 0; i < height; i++)
        for (long j = 0; j < width; j++) {
            long corner = i * w.stride_down * m.across + j * w.stride_across;
            Vec *x = m.padded + corner, *dx = m.gradient + corner, *y = m.y + i * width + j, result = m.bias;
            float share = 1.f / m.taps;
            if (kind == MEAN)
                share = 1.f / (inside(i * w.stride_down - w.top, w.height, x_height) *
                               inside(j * w.stride_across - w.left, w.width, job->x->width));
            if (kind == LARGEST) {
                result = splat(-INFINITY);
                for (long t = 0; t < m.taps; t++) result = larger(result, x[m.offsets[t]]);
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
    long channels = job->x->shape[1], height = height_of(job->x), width = job->x->width;
    long image = task / CEIL_DIV(channels, LANES), first = task % CEIL_DIV(channels, LANES) * LANES;
    long count = MIN(LANES, channels - first), plane = image * channels + first;
    long area = area_of(job->y), taps = w.height * w.width;
    long down = MAX(w.top + height, (height_of(job->y) - 1) * w.stride_down + (w.height - 1) * w.dilation_down + 1);
    long across = MAX(w.left + width, (job->y->width - 1) * w.stride_across + (w.width - 1) * w.dilation_across + 1);
    bool back = job->pass == TO_INPUT, reads_x = !back || job->kind == LARGEST;
    Vec *room = (Vec *)thread_scratch(((reads_x + back) * down * across + area + 2 * taps) * LANES);
    if (!room) return;
    Buffers m = {.padded = room, .gradient = room + (reads_x && back) * down * across, .taps = taps, .across = across};
    m.y = m.gradient + down * across, m.weights = m.y + area, m.offsets = (long *)(m.weights + taps);
    for (long t = 0; t < taps; t++)
        m.offsets[t] = t / w.width * w.dilation_down * across + t % w.width * w.dilation_across;

    long corner = w.top * across + w.left;
    m.bias = job->bias ? load(job->bias + first, count) : splat(0);
    for (long at = 0; back && at < down * across; at++) m.gradient[at] = m.bias;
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

void convolve_each_plane(Pass pass, Window window, Floats x, Floats weight, const float *bias, Floats y) {
    float *found = pass == TO_WEIGHT ? shared_scratch(x->shape[0] * weight->size) : (pass == FORWARD ? y : x)->values;
    if (!found) return;
    run((Job){pass, WEIGHTED, window, x, y, pass == TO_WEIGHT ? NULL : weight->values, found, bias});
    if (pass == TO_WEIGHT) sum_rows(found, x->shape[0], weight->size, weight->values);
}

// The usual pooling, the largest of 2 x 2 at a stride of 2, needs no transposing if the lines fill a vector.
INLINE void halve(const Job *job, long span, const bool back) {
    long width = job->x->width, across = width / 2;
    EACH_ROW(line, span, job->y->rows, 2 * width)
        EACH_VECTOR(at, n, across) {
            long top = 2 * line * width + 2 * at;
            Vec seen[4];
            load_pairs(job->x->values + top, 2 * n, seen, seen + 1);
            load_pairs(job->x->values + top + width, 2 * n, seen + 2, seen + 3);
            Vec largest = larger(larger(larger(seen[0], seen[1]), seen[2]), seen[3]);
            if (!back) {
                store(job->found + line * across + at, n, largest);
                continue;
            }
            Vec left = load(job->y->values + line * across + at, n), dx[4];
            UNROLLED(int i = 0; i < 4; i++)
                dx[i] = only(seen[i] == largest, left), left = only(seen[i] != largest, left);
            store_pairs(job->found + top, 2 * n, dx[0], dx[1]);
            store_pairs(job->found + top + width, 2 * n, dx[2], dx[3]);
        }
}

static void halve_span(const Job *job, long span) { job->pass == FORWARD ? halve(job, span, 0) : halve(job, span, 1); }

static void pool(Job job) {
    static const Window halving = {2, 2, 2, 2, 1, 1, 0, 0};
    bool halves = height_of(job.x) == 2 * height_of(job.y) && job.x->width == 2 * job.y->width;
    if (job.kind == LARGEST && halves && job.x->width >= LANES && !memcmp(&job.window, &halving, sizeof halving))
        parallel(spans(job.y->rows, 2 * job.x->width), halve_span, &job);
    else run(job);
}

KERNEL(nchw_pool, Floats x, Ints window, Ints kind, Floats y) {
    pool((Job){FORWARD, *kind->values, placed(window, x, y), x, y, NULL, y->values});
}

KERNEL(nchw_pool_back, Floats x, Ints window, Ints kind, Floats dy, Floats dx) {
    pool((Job){TO_INPUT, *kind->values, placed(window, x, dy), x, dy, NULL, dx->values});
}

#define LOW_PLACES 4096  // mirrored in nchw_pooling.py

static void find_in_span(const Job *job, long span) {
    const Window w = job->window;
    long height = height_of(job->x), width = job->x->width, lines = height_of(job->y), across = job->y->width;
    EACH_ROW(line, span, job->y->rows, across * w.height * w.width) {
        const float *plane = job->x->values + line / lines * height * width;
        long top = line % lines * w.stride_down - w.top;
        for (long column = 0; column < across; column++) {
            long left = column * w.stride_across - w.left, best = -1;
            for (long i = top; i < MIN(top + w.height * w.dilation_down, height); i += w.dilation_down)
                for (long j = left; j < MIN(left + w.width * w.dilation_across, width); j += w.dilation_across) {
                    long at = i * width + j;
                    if (i >= 0 && j >= 0 && (best < 0 || plane[at] > plane[best] || isnan(plane[at]))) best = at;
                }
            job->y->values[line * across + column] = best / LOW_PLACES;
            job->found[line * across + column] = best % LOW_PLACES;
        }
    }
}

// Where in its plane the largest of each window lies, in two parts, since a float cannot hold every place.
KERNEL(nchw_pool_places, Floats x, Ints window, Floats high, Floats low) {
    Job job = {FORWARD, LARGEST, placed(window, x, high), x, high, NULL, low->values};
    parallel(spans(high->rows, high->width * job.window.height * job.window.width), find_in_span, &job);
}
