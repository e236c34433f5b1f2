// The layers of an ensemble's members. Shapes as in members.py.
#include "dropout.h"

#define ROWS_IN_TASK 96

// The input layer.

typedef struct {
    Floats features, steps, scales, settings, x;  // on the way back, `x` holds its gradient
    Dropout signs;
    Floats dsteps, dscales;
} Inputs;

enum { STEP_GAIN, SCALE_GAIN, NOISE };

typedef struct {
    long numbers, bins, width, values, inputs, rows;
} Sizes;

INLINE Sizes sizes_of(const Inputs *job) {
    const int64_t *shape = job->steps->shape;
    return (Sizes){
        shape[1], shape[2], shape[3], job->features->width - shape[1], job->scales->width, job->features->shape[1]};
}

INLINE const float *features_of(const Inputs *job, Sizes s, long member, long row) {
    return job->features->values + (member % job->features->shape[0] * s.rows + row) * job->features->width;
}

// A bin's step counts for this share of the edges, on average.
INLINE float share_above(long bin, long bins) { return (float)(bins - bin) / (bins + 1); }

// The embedding at each edge of the bins, (N, Q + 1, E): the sum of the steps below it, less the mean of such sums.
static void sum_steps(const Inputs *job, long member, float *edges) {
    Sizes s = sizes_of(job);
    float gain = job->settings->values[STEP_GAIN];
    for (long number = 0; number < s.numbers; number++)
        for (long e = 0; e < s.width; e++) {
            const float *steps = job->steps->values + (member * s.numbers + number) * s.bins * s.width + e;
            float *to = edges + number * (s.bins + 1) * s.width + e, sum = 0;
            for (long bin = 0; bin < s.bins; bin++) sum -= steps[bin * s.width] * share_above(bin, s.bins);
            to[0] = gain * sum;
            for (long bin = 0; bin < s.bins; bin++) to[(bin + 1) * s.width] = gain * (sum += steps[bin * s.width]);
        }
}

// Where the edge below a rank is, and how far the rank is from there to the next. A NaN stays one in `beyond`.
INLINE long edge_below(Sizes s, long number, float rank, float *beyond) {
    float place = (rank < 0 ? 0 : rank > 1 ? 1 : rank) * s.bins;
    long bin = place >= 1 ? MIN((long)place, s.bins - 1) : 0;
    *beyond = place - bin;
    return (number * (s.bins + 1) + bin) * s.width;
}

// One row's values and embeddings, with their noise.
INLINE void unscaled_row(const Inputs *job, Sizes s, const float *edges, Dropout *signs, long member, long row,
                         float *to) {
    const float *features = features_of(job, s, member, row);
    memcpy(to, features + s.numbers, s.values * sizeof(float));
    for (long number = 0; number < s.numbers; number++) {
        float beyond, *embedding = to + s.values + number * s.width;
        const float *edge = edges + edge_below(s, number, features[number], &beyond);
        for (long e = 0; e < s.width; e++) embedding[e] = edge[e] + beyond * (edge[s.width + e] - edge[e]);
    }
    long first = (member * s.rows + row) * s.inputs;
    float noise = job->settings->values[NOISE];
    if (signs->table)
        EACH_VECTOR(at, n, s.inputs) add_to(to + at, n, (dropped(signs, first + at, splat(1)) - 1.f) * noise);
}

static void embed_member(const Inputs *job, long member) {
    Sizes s = sizes_of(job);
    Dropout signs = job->signs;
    float *edges = thread_scratch(s.numbers * (s.bins + 1) * s.width), gain = job->settings->values[SCALE_GAIN];
    if (!edges) return;
    sum_steps(job, member, edges);
    const float *scales = job->scales->values + member * s.inputs;
    for (long row = 0; row < s.rows; row++) {
        float *x = job->x->values + (member * s.rows + row) * s.inputs;
        unscaled_row(job, s, edges, &signs, member, row, x);
        EACH_VECTOR(at, n, s.inputs) store(x + at, n, load(x + at, n) * load(scales + at, n) * gain);
    }
}

static void embed_member_back(const Inputs *job, long member) {
    Sizes s = sizes_of(job);
    Dropout signs = job->signs;
    long size = s.numbers * (s.bins + 1) * s.width;
    float *edges = thread_scratch(2 * size + s.inputs), gain = job->settings->values[SCALE_GAIN];
    if (!edges) return;
    float *dedges = edges + size, *unscaled = dedges + size, *dscales = job->dscales->values + member * s.inputs;
    const float *scales = job->scales->values + member * s.inputs;
    sum_steps(job, member, edges);
    memset(dedges, 0, size * sizeof(float)), memset(dscales, 0, s.inputs * sizeof(float));
    for (long row = 0; row < s.rows; row++) {
        const float *dx = job->x->values + (member * s.rows + row) * s.inputs;
        const float *features = features_of(job, s, member, row);
        unscaled_row(job, s, edges, &signs, member, row, unscaled);
        EACH_VECTOR(at, n, s.inputs) add_to(dscales + at, n, load(dx + at, n) * load(unscaled + at, n) * gain);
        for (long number = 0; number < s.numbers; number++) {
            float beyond, *dedge = dedges + edge_below(s, number, features[number], &beyond);
            const float *dembedding = dx + s.values + number * s.width;
            for (long e = 0; e < s.width; e++)
                dedge[e] += (1 - beyond) * dembedding[e], dedge[s.width + e] += beyond * dembedding[e];
        }
    }
    for (long number = 0; number < s.numbers; number++)
        for (long e = 0; e < s.width; e++) {
            const float *dedge = dedges + number * (s.bins + 1) * s.width + e;
            float *dsteps = job->dsteps->values + (member * s.numbers + number) * s.bins * s.width + e;
            float factor = gain * scales[s.values + number * s.width + e] * job->settings->values[STEP_GAIN];
            float total = 0, above = 0;
            for (long edge = 0; edge <= s.bins; edge++) total += dedge[edge * s.width];
            for (long bin = s.bins - 1; bin >= 0; bin--) {
                above += dedge[(bin + 1) * s.width];
                dsteps[bin * s.width] = factor * (above - total * share_above(bin, s.bins));
            }
        }
}

KERNEL(member_inputs, Floats features, Floats steps, Floats scales, Floats settings, Longs key, Longs layer, Floats x) {
    Inputs job = {features, steps, scales, settings, x, dropout_of(key, layer)};
    parallel(scales->rows, embed_member, &job);
}

KERNEL(member_inputs_back, Floats features, Floats steps, Floats scales, Floats settings, Longs key, Longs layer,
       Floats dx, Floats dsteps, Floats dscales) {
    Inputs job = {features, steps, scales, settings, dx, dropout_of(key, layer), dsteps, dscales};
    parallel(scales->rows, embed_member_back, &job);
}

// A dense layer, with its activation and dropout.

typedef struct {
    Floats x, weight, bias, settings, y, slopes;  // on the way back, `y` holds its gradient
    Dropout dropout;
    Floats dx, dweight, dbias, dproduct;
} Layer;

enum { WEIGHT_GAIN, BIAS_GAIN, ACTIVATION };
enum { IDENTITY, ELU, SILU };

typedef struct {
    long member, first, rows;  // `first` counts through the rows of all members
} Rows;

INLINE long tasks_of_member(const Layer *job) { return CEIL_DIV(job->x->shape[1], ROWS_IN_TASK); }

INLINE Rows rows_of(const Layer *job, long task) {
    long rows = job->x->shape[1], tasks = tasks_of_member(job), member = task / tasks, part = task % tasks;
    return (Rows){member, member * rows + rows * part / tasks, rows * (part + 1) / tasks - rows * part / tasks};
}

static void apply_to_rows(const Layer *job, long task) {
    Rows some = rows_of(job, task);
    Dropout dropout = job->dropout;
    long inputs = job->x->width, outputs = job->y->width;
    float gain = job->settings->values[WEIGHT_GAIN], bias_gain = job->settings->values[BIAS_GAIN];
    float *y = job->y->values, *slopes = job->slopes ? job->slopes->values : NULL;
    const float *bias = job->bias->values + some.member * outputs;
    int activation = job->settings->values[ACTIVATION];
    multiply((Product){some.rows, outputs, inputs, plain(job->x->values + some.first * inputs, inputs),
                       plain(job->weight->values + some.member * inputs * outputs, outputs), y + some.first * outputs,
                       outputs});
    for (long row = some.first; row < some.first + some.rows; row++)
        EACH_VECTOR(at, n, outputs) {
            long place = row * outputs + at;
            Vec value = load(y + place, n) * gain + load(bias + at, n) * bias_gain, slope = splat(1);
            if (activation == ELU) {
                slope = exponential(at_most(value, splat(0)));
                value = pick(value > 0.f, value, slope - 1.f);
            } else if (activation == SILU) {
                Vec gate = sigmoid(value);
                value *= gate, slope = gate + value * (1.f - gate);
            }
            Vec kept = dropped(&dropout, place, splat(1));
            store(y + place, n, value * kept);
            if (slopes) store(slopes + place, n, slope * kept);
        }
}

static void back_to_rows(const Layer *job, long task) {
    Rows some = rows_of(job, task);
    long inputs = job->x->width, outputs = job->y->width, first = some.first * outputs;
    const float *dy = job->y->values + first, *slopes = job->slopes->values + first;
    float *dproduct = job->dproduct->values + first, gain = job->settings->values[WEIGHT_GAIN];
    EACH_VECTOR(at, n, some.rows * outputs) store(dproduct + at, n, load(dy + at, n) * load(slopes + at, n) * gain);
    multiply((Product){some.rows, inputs, outputs, plain(dproduct, outputs),
                       transposed(job->weight->values + some.member * inputs * outputs, outputs),
                       job->dx->values + some.first * inputs, inputs});
}

static void back_to_weights(const Layer *job, long member) {
    long rows = job->x->shape[1], inputs = job->x->width, outputs = job->y->width;
    const float *dproduct = job->dproduct->values + member * rows * outputs, *settings = job->settings->values;
    multiply((Product){inputs, outputs, rows, transposed(job->x->values + member * rows * inputs, inputs),
                       plain(dproduct, outputs), job->dweight->values + member * inputs * outputs, outputs});
    EACH_VECTOR(at, n, outputs) {
        Vec sum = {0};
        for (long row = 0; row < rows; row++) sum += load(dproduct + row * outputs + at, n);
        store(job->dbias->values + member * outputs + at, n, sum * (settings[BIAS_GAIN] / settings[WEIGHT_GAIN]));
    }
}

static void each_task(Layer job, void (*task)(const Layer *, long)) {
    parallel(job.x->shape[0] * tasks_of_member(&job), task, &job);
}

KERNEL(member_layer, Floats x, Floats weight, Floats bias, Floats settings, Longs key, Longs layer, Floats y,
       Floats slopes) {
    each_task((Layer){x, weight, bias, settings, y, slopes, dropout_of(key, layer)}, apply_to_rows);
}

KERNEL(member_layer_only, Floats x, Floats weight, Floats bias, Floats settings, Longs key, Longs layer, Floats y) {
    each_task((Layer){x, weight, bias, settings, y, NULL, dropout_of(key, layer)}, apply_to_rows);
}

KERNEL(member_layer_back, Floats x, Floats weight, Floats settings, Floats slopes, Floats dy, Floats dx, Floats dweight,
       Floats dbias, Floats dproduct) {
    Layer job = {x, weight, NULL, settings, dy, slopes, {0}, dx, dweight, dbias, dproduct};
    each_task(job, back_to_rows);
    parallel(x->shape[0], back_to_weights, &job);
}
