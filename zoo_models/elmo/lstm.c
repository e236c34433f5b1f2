// One layer of the projected and clipped LSTM in lstm.py, in both directions and over all steps.
// Shapes: 2 directions, T steps, B lanes, H cell, P projection. Lanes do not meet, so a task takes some through all
// steps.
#include "kernel.h"

typedef struct {
    Floats inputs, state_weight, projection, first_cell, first_output, clips;
    Floats outputs, cells, gates, mixed;
    Floats doutputs, dcells, dfirst_cell, dfirst_output;
    bool back;
    long steps, lanes, cell, width, groups;
    float *packed_state[2], *packed_projection[2];
    float *dgates, *dprojected;
} Job;

// Where the values of a step and a lane start in a tensor (2, T, B, size).
#define AT(tensor, step, size) ((tensor) + ((direction * job->steps + (step)) * job->lanes + lane) * (size))
#define FIRST(tensor, size) (job->tensor->values + (direction * job->lanes + lane) * (size))
#define TASK_LANES                                                             \
    long H = job->cell, P = job->width, direction = number / job->groups;      \
    long lane = job->lanes * (number % job->groups) / job->groups;             \
    long count = job->lanes * (number % job->groups + 1) / job->groups - lane; \
    float cell_clip = job->clips->values[0], output_clip = job->clips->values[1]

static void forward_lanes(const Job *job, long number) {
    TASK_LANES;
    const float *cells_before = FIRST(first_cell, H), *outputs_before = FIRST(first_output, P);
    for (long step = 0; step < job->steps; step++) {
        float *gates = AT(job->gates->values, step, 4 * H), *cells = AT(job->cells->values, step, H);
        float *mixed = AT(job->mixed->values, step, H), *outputs = AT(job->outputs->values, step, P);
        multiply((Product){count, 4 * H, P, plain(outputs_before, P), .c = gates, 4 * H, .add = true,
                           job->packed_state[direction]});
        for (long task_lane = 0; task_lane < count; task_lane++)
            EACH_VECTOR(at, n, H) {
                float *gate = gates + task_lane * 4 * H + at;
                Vec let_in = sigmoid(load(gate, n)), candidate = tangent(load(gate + H, n));
                Vec keep = sigmoid(load(gate + 2 * H, n) + 1.f), let_out = sigmoid(load(gate + 3 * H, n));
                Vec cell = clamp(keep * load(cells_before + task_lane * H + at, n) + let_in * candidate, -cell_clip,
                                 cell_clip);
                store(gate, n, let_in), store(gate + H, n, candidate);
                store(gate + 2 * H, n, keep), store(gate + 3 * H, n, let_out);
                store(cells + task_lane * H + at, n, cell),
                    store(mixed + task_lane * H + at, n, let_out * tangent(cell));
            }
        multiply((Product){count, P, H, plain(mixed, H), .c = outputs, P, .packed = job->packed_projection[direction]});
        EACH_VECTOR(at, n, count * P) store(outputs + at, n, clamp(load(outputs + at, n), -output_clip, output_clip));
        cells_before = cells, outputs_before = outputs;
    }
}

static void back_lanes(const Job *job, long number) {
    TASK_LANES;
    float *dcell = FIRST(dfirst_cell, H), *doutput = FIRST(dfirst_output, P), *dmixed = thread_scratch(count * H);
    memset(dcell, 0, sizeof(float) * count * H), memset(doutput, 0, sizeof(float) * count * P);
    for (long step = job->steps - 1; dmixed && step >= 0; step--) {
        const float *gates = AT(job->gates->values, step, 4 * H), *cells = AT(job->cells->values, step, H);
        const float *cells_before = step ? AT(job->cells->values, step - 1, H) : FIRST(first_cell, H);
        const float *outputs = AT(job->outputs->values, step, P), *doutputs = AT(job->doutputs->values, step, P);
        const float *dcells = AT(job->dcells->values, step, H);
        float *dgates = AT(job->dgates, step, 4 * H), *dprojected = AT(job->dprojected, step, P);
        EACH_VECTOR(at, n, count * P) {
            Bits unclipped = magnitude(load(outputs + at, n)) < output_clip;
            store(dprojected + at, n, only(unclipped, load(doutputs + at, n) + load(doutput + at, n)));
        }
        multiply(
            (Product){count, H, P, plain(dprojected, P), .c = dmixed, H, .packed = job->packed_projection[direction]});
        for (long task_lane = 0; task_lane < count; task_lane++)
            EACH_VECTOR(at, n, H) {
                long place = task_lane * H + at, gate = task_lane * 4 * H + at;
                Vec let_in = load(gates + gate, n), candidate = load(gates + gate + H, n);
                Vec keep = load(gates + gate + 2 * H, n), let_out = load(gates + gate + 3 * H, n);
                Vec cell = load(cells + place, n), squashed = tangent(cell), from_above = load(dmixed + place, n);
                Vec total = load(dcell + place, n) + load(dcells + place, n);
                total = only(magnitude(cell) < cell_clip, total + from_above * let_out * (1.f - squashed * squashed));
                store(dgates + gate, n, total * candidate * let_in * (1.f - let_in));
                store(dgates + gate + H, n, total * let_in * (1.f - candidate * candidate));
                store(dgates + gate + 2 * H, n, total * load(cells_before + place, n) * keep * (1.f - keep));
                store(dgates + gate + 3 * H, n, from_above * squashed * let_out * (1.f - let_out));
                store(dcell + place, n, total * keep);
            }
        multiply(
            (Product){count, P, 4 * H, plain(dgates, 4 * H), .c = doutput, P, .packed = job->packed_state[direction]});
    }
}

static void pack_direction(const Job *job, long direction) {
    long H = job->cell, P = job->width;
    const float *state = job->state_weight->values + direction * P * 4 * H,
                *projection = job->projection->values + direction * H * P;
    if (job->back) pack_right(transposed(state, 4 * H), 4 * H, P, job->packed_state[direction]);
    else pack_right(plain(state, 4 * H), P, 4 * H, job->packed_state[direction]);
    if (job->back) pack_right(transposed(projection, P), P, H, job->packed_projection[direction]);
    else pack_right(plain(projection, P), H, P, job->packed_projection[direction]);
}

// False if there is no memory.
static bool prepare(Job *job) {
    long steps = job->steps = job->inputs->shape[1], lanes = job->lanes = job->inputs->shape[2];
    long H = job->cell = job->projection->shape[1], P = job->width = job->inputs->width;
    job->groups = MIN(CEIL_DIV(thread_count(), 2), CEIL_DIV(lanes, 6));
    long state = job->back ? packed_size(4 * H, P) : packed_size(P, 4 * H);
    long projection = job->back ? packed_size(P, H) : packed_size(H, P), rows = job->back ? 2 * steps * lanes : 0;
    float *scratch = shared_scratch(2 * (state + projection) + rows * (4 * H + P));
    if (!scratch) return false;
    for (int direction = 0; direction < 2; direction++, scratch += state + projection)
        job->packed_state[direction] = scratch, job->packed_projection[direction] = scratch + state;
    job->dgates = scratch, job->dprojected = scratch + rows * 4 * H;
    parallel(2, pack_direction, job);
    return true;
}

KERNEL(lstm, Floats inputs, Floats input_weight, Floats state_weight, Floats bias, Floats projection, Floats first_cell,
       Floats first_output, Floats clips, Floats outputs, Floats cells, Floats gates, Floats mixed) {
    Job job = {inputs, state_weight, projection, first_cell, first_output, clips, outputs, cells, gates, mixed};
    if (!prepare(&job)) return;
    long rows = job.steps * job.lanes, P = job.width, G = 4 * job.cell;
    for (long d = 0; d < 2; d++)
        multiply_in_parallel((Product){rows, G, P, plain(inputs->values + d * rows * P, P),
                                       plain(input_weight->values + d * P * G, G), gates->values + d * rows * G, G,
                                       bias->values + d * G});
    parallel(2 * job.groups, forward_lanes, &job);
}

KERNEL(lstm_back, Floats inputs, Floats input_weight, Floats state_weight, Floats bias, Floats projection,
       Floats first_cell, Floats first_output, Floats clips, Floats outputs, Floats cells, Floats gates, Floats mixed,
       Floats doutputs, Floats dcells, Floats dinputs, Floats dinput_weight, Floats dstate_weight, Floats dbias,
       Floats dprojection, Floats dfirst_cell, Floats dfirst_output) {
    Job job = {inputs, state_weight, projection, first_cell, first_output, clips,         outputs,     cells,
               gates,  mixed,        doutputs,   dcells,     dfirst_cell,  dfirst_output, .back = true};
    if (!prepare(&job)) return;
    parallel(2 * job.groups, back_lanes, &job);
    long B = job.lanes, rows = job.steps * B, H = job.cell, P = job.width, G = 4 * H;
    for (long d = 0; d < 2; d++) {
        long by_token = d * rows * P, by_weight = d * P * G;
        float *dgates = job.dgates + d * rows * G, *dstate = dstate_weight->values + by_weight;
        Matrix from_gates = plain(dgates, G);
        Product products[] = {
            {rows, P, G, from_gates, transposed(input_weight->values + by_weight, G), dinputs->values + by_token, P},
            {P, G, rows, transposed(inputs->values + by_token, P), from_gates, dinput_weight->values + by_weight, G},
            {P, G, B, transposed(first_output->values + d * B * P, P), from_gates, dstate, G},
            {P, G, rows - B, transposed(outputs->values + by_token, P), plain(dgates + B * G, G), dstate, G,
             .add = true},
            {H, P, rows, transposed(mixed->values + d * rows * H, H), plain(job.dprojected + by_token, P),
             dprojection->values + d * H * P, P},
        };
        for (int number = 0; number < 5; number++)
            if (products[number].k) multiply_in_parallel(products[number]);
        sum_rows(dgates, rows, G, dbias->values + d * G);
    }
}
