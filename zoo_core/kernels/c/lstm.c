// One layer of the projected and clipped LSTM in zoo_models/elmo/lstm.py, in both directions and over all steps.
// Shapes: 2 directions, T steps, B lanes, H cell, P projection. Lanes do not meet, so a task takes some through all
// steps.
#include "kernel.h"

enum { INPUTS, INPUT_WEIGHT, STATE_WEIGHT, BIAS, PROJECTION, FIRST_CELL, FIRST_OUTPUT, CLIPS };
enum { OUTPUTS = CLIPS + 1, CELLS, GATES, MIXED };
enum {
    DOUTPUTS = MIXED + 1,
    DCELLS,
    DINPUTS,
    DINPUT_WEIGHT,
    DSTATE_WEIGHT,
    DBIAS,
    DPROJECTION,
    DFIRST_CELL,
    DFIRST_OUTPUT
};

typedef struct {
    const Call *call;
    long steps, lanes, cell, width, groups;
    float *state_weight[2], *projection[2];  // packed
    float *dgates, *dprojected;
    bool back;
} Job;

// Where the values of a step and a lane start in a tensor (2, T, B, size).
#define AT(tensor, step, size) ((tensor) + ((direction * job->steps + (step)) * job->lanes + lane) * (size))
#define FIRST(number, size) (FLOATS(number) + (direction * job->lanes + lane) * (size))
#define OWN_LANES                                                              \
    const Call *call = job->call;                                              \
    long H = job->cell, P = job->width, direction = number / job->groups;      \
    long lane = job->lanes * (number % job->groups) / job->groups;             \
    long count = job->lanes * (number % job->groups + 1) / job->groups - lane; \
    float cell_clip = FLOATS(CLIPS)[0], output_clip = FLOATS(CLIPS)[1]

static void forward_lanes(const Job *job, long number) {
    OWN_LANES;
    const float *cells_before = FIRST(FIRST_CELL, H), *outputs_before = FIRST(FIRST_OUTPUT, P);
    for (long step = 0; step < job->steps; step++) {
        float *gates = AT(FLOATS(GATES), step, 4 * H), *cells = AT(FLOATS(CELLS), step, H);
        float *mixed = AT(FLOATS(MIXED), step, H), *outputs = AT(FLOATS(OUTPUTS), step, P);
        multiply((Product){count, 4 * H, P, plain(outputs_before, P), .c = gates, 4 * H, .add = true,
                           job->state_weight[direction]});
        for (long own = 0; own < count; own++)
            EACH_VECTOR(at, n, H) {
                float *gate = gates + own * 4 * H + at;
                Vec let_in = sigmoid(load(gate, n)), candidate = tangent(load(gate + H, n));
                Vec keep = sigmoid(load(gate + 2 * H, n) + 1.f), let_out = sigmoid(load(gate + 3 * H, n));
                Vec cell =
                    clamp(keep * load(cells_before + own * H + at, n) + let_in * candidate, -cell_clip, cell_clip);
                store(gate, n, let_in), store(gate + H, n, candidate);
                store(gate + 2 * H, n, keep), store(gate + 3 * H, n, let_out);
                store(cells + own * H + at, n, cell), store(mixed + own * H + at, n, let_out * tangent(cell));
            }
        multiply((Product){count, P, H, plain(mixed, H), .c = outputs, P, .packed = job->projection[direction]});
        EACH_VECTOR(at, n, count * P) store(outputs + at, n, clamp(load(outputs + at, n), -output_clip, output_clip));
        cells_before = cells, outputs_before = outputs;
    }
}

static void back_lanes(const Job *job, long number) {
    OWN_LANES;
    float *dcell = FIRST(DFIRST_CELL, H), *doutput = FIRST(DFIRST_OUTPUT, P), *dmixed = own_scratch(count * H);
    memset(dcell, 0, sizeof(float) * count * H), memset(doutput, 0, sizeof(float) * count * P);
    for (long step = job->steps - 1; dmixed && step >= 0; step--) {
        const float *gates = AT(FLOATS(GATES), step, 4 * H), *cells = AT(FLOATS(CELLS), step, H);
        const float *cells_before = step ? AT(FLOATS(CELLS), step - 1, H) : FIRST(FIRST_CELL, H);
        const float *outputs = AT(FLOATS(OUTPUTS), step, P), *doutputs = AT(FLOATS(DOUTPUTS), step, P);
        const float *dcells = AT(FLOATS(DCELLS), step, H);
        float *dgates = AT(job->dgates, step, 4 * H), *dprojected = AT(job->dprojected, step, P);
        EACH_VECTOR(at, n, count * P) {
            Bits unclipped = magnitude(load(outputs + at, n)) < output_clip;
            store(dprojected + at, n, only(unclipped, load(doutputs + at, n) + load(doutput + at, n)));
        }
        multiply((Product){count, H, P, plain(dprojected, P), .c = dmixed, H, .packed = job->projection[direction]});
        for (long own = 0; own < count; own++)
            EACH_VECTOR(at, n, H) {
                long place = own * H + at, gate = own * 4 * H + at;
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
            (Product){count, P, 4 * H, plain(dgates, 4 * H), .c = doutput, P, .packed = job->state_weight[direction]});
    }
}

static void pack_direction(const Job *job, long direction) {
    const Call *call = job->call;
    long H = job->cell, P = job->width;
    const float *state = FLOATS(STATE_WEIGHT) + direction * P * 4 * H,
                *projection = FLOATS(PROJECTION) + direction * H * P;
    if (job->back) pack_right(turned(state, 4 * H), 4 * H, P, job->state_weight[direction]);
    else pack_right(plain(state, 4 * H), P, 4 * H, job->state_weight[direction]);
    if (job->back) pack_right(turned(projection, P), P, H, job->projection[direction]);
    else pack_right(plain(projection, P), H, P, job->projection[direction]);
}

// Its `dgates` is NULL if there is no memory.
static Job prepare(const Call *call, bool back) {
    long steps = AXIS(INPUTS, 1), lanes = AXIS(INPUTS, 2), P = AXIS(INPUTS, 3), H = AXIS(PROJECTION, 1);
    Job job = {call, steps, lanes, H, P, MIN(CEIL_DIV(thread_count(), 2), CEIL_DIV(lanes, 6)), .back = back};
    long state = back ? packed_size(4 * H, P) : packed_size(P, 4 * H),
         projection = back ? packed_size(P, H) : packed_size(H, P);
    float *scratch = shared_scratch(2 * (state + projection) + back * 2 * steps * lanes * (4 * H + P));
    if (!scratch) return job;
    for (int direction = 0; direction < 2; direction++, scratch += state + projection)
        job.state_weight[direction] = scratch, job.projection[direction] = scratch + state;
    job.dgates = scratch, job.dprojected = scratch + back * 2 * steps * lanes * 4 * H;
    parallel(2, pack_direction, &job);
    return job;
}

KERNEL(lstm) {
    Job job = prepare(call, false);
    if (!job.dgates) return;
    long rows = job.steps * job.lanes, P = job.width, G = 4 * job.cell;
    for (long d = 0; d < 2; d++)
        multiply_in_parallel((Product){rows, G, P, plain(FLOATS(INPUTS) + d * rows * P, P),
                                       plain(FLOATS(INPUT_WEIGHT) + d * P * G, G), FLOATS(GATES) + d * rows * G, G,
                                       FLOATS(BIAS) + d * G});
    parallel(2 * job.groups, forward_lanes, &job);
}

KERNEL(lstm_back) {
    Job job = prepare(call, true);
    if (!job.dgates) return;
    parallel(2 * job.groups, back_lanes, &job);
    long B = job.lanes, rows = job.steps * B, H = job.cell, P = job.width, G = 4 * H;
    for (long d = 0; d < 2; d++) {
        float *dgates = job.dgates + d * rows * G, *dstate = FLOATS(DSTATE_WEIGHT) + d * P * G;
        Product products[] = {
            {rows, P, G, plain(dgates, G), turned(FLOATS(INPUT_WEIGHT) + d * P * G, G), FLOATS(DINPUTS) + d * rows * P,
             P},
            {P, G, rows, turned(FLOATS(INPUTS) + d * rows * P, P), plain(dgates, G), FLOATS(DINPUT_WEIGHT) + d * P * G,
             G},
            {P, G, B, turned(FLOATS(FIRST_OUTPUT) + d * B * P, P), plain(dgates, G), dstate, G},
            {P, G, rows - B, turned(FLOATS(OUTPUTS) + d * rows * P, P), plain(dgates + B * G, G), dstate, G,
             .add = true},
            {H, P, rows, turned(FLOATS(MIXED) + d * rows * H, H), plain(job.dprojected + d * rows * P, P),
             FLOATS(DPROJECTION) + d * H * P, P},
        };
        for (int number = 0; number < 5; number++)
            if (products[number].k) multiply_in_parallel(products[number]);
        sum_rows(dgates, rows, G, FLOATS(DBIAS) + d * G);
    }
}
