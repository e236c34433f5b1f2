// The steps of one recurrent layer, in one direction or both. The products with the layer's inputs come ready made.
//
// Rows are ranked from the longest to the shortest, so those that still run at a step are the first ones, and a step
// beyond a row's length costs nothing. Rows do not meet, so a task takes some of them through all steps. A token has a
// slot in `saved`, by its step and then its rank, with 2 H + G values: the hidden state before it, the LSTM's cell
// before it or the GRU's candidate, and the gates. H is the width of a state, and G that of all gates.
#include "words.h"

typedef enum { TANH, RELU, GRU, LSTM } Kind;

// A minimax quotient for tanh, within 4e-7 in float32. Each step waits for two of them in a row, and this has half the
// latency of `tangent`.
INLINE Vec squash(Vec x) {
    Vec bounded = clamp(x, -8.5f, 8.5f), s = bounded * bounded;
    Vec above = 1.f + s * (1.34158596e-1f + s * (3.53707885e-3f + s * (2.12993891e-5f + s * 1.43330299e-8f)));
    Vec below = 1.f + s * (4.67491865e-1f + s * (2.60344930e-2f + s * (3.35377292e-4f + s * 8.17189061e-7f)));
    return bounded * above / below;
}

INLINE Vec share(Vec x) { return 0.5f + 0.5f * squash(0.5f * x); }  // the sigmoid

// The slot's gates hold the product with the hidden state, and `inputs` that with the token.
static void step_forward(Kind kind, long H, const float *inputs, float *slot, float *hidden, float *cell) {
    EACH_VECTOR(at, n, H) {
        float *gate = slot + 2 * H + at;
        const float *input = inputs + at;
#define SUM(number) (load(input + (number) * H, n) + load(gate + (number) * H, n))
        if (kind == LSTM) {
            Vec let_in = share(SUM(0)), keep = share(SUM(1)), candidate = squash(SUM(2)), let_out = share(SUM(3));
            Vec after = keep * load(slot + H + at, n) + let_in * candidate;
            store(gate, n, let_in), store(gate + H, n, keep);
            store(gate + 2 * H, n, candidate), store(gate + 3 * H, n, let_out);
            store(cell + at, n, after), store(hidden + at, n, let_out * squash(after));
        } else if (kind == GRU) {
            Vec reset = share(SUM(0)), keep = share(SUM(1));
            Vec candidate = squash(load(input + 2 * H, n) + reset * load(gate + 2 * H, n));
            store(gate, n, reset), store(gate + H, n, keep), store(slot + H + at, n, candidate);
            store(hidden + at, n, candidate + keep * (load(slot + at, n) - candidate));
        } else {
            Vec after = kind == TANH ? squash(SUM(0)) : at_least(SUM(0), splat(0));
            store(gate, n, after), store(slot + H + at, n, splat(0)), store(hidden + at, n, after);
        }
    }
}

// Turns the gradients of the states after a token into those before it, but for what passes through `dgates`.
static void step_back(Kind kind, long H, const float *slot, float *dhidden, float *dcell, float *dinputs,
                      float *dgates) {
    EACH_VECTOR(at, n, H) {
        const float *gate = slot + 2 * H + at;
        Vec above = load(dhidden + at, n), direct = {0};
#define GIVE(number, value) store(dinputs + (number) * H + at, n, value), store(dgates + (number) * H + at, n, value)
        if (kind == LSTM) {
            Vec let_in = load(gate, n), keep = load(gate + H, n), candidate = load(gate + 2 * H, n);
            Vec let_out = load(gate + 3 * H, n), before = load(slot + H + at, n);
            Vec squashed = squash(keep * before + let_in * candidate);
            Vec total = load(dcell + at, n) + above * let_out * (1.f - squashed * squashed);
            GIVE(0, total * candidate * let_in * (1.f - let_in)), GIVE(1, total * before * keep * (1.f - keep));
            GIVE(2, total * let_in * (1.f - candidate * candidate));
            GIVE(3, above * squashed * let_out * (1.f - let_out));
            store(dcell + at, n, total * keep);
        } else if (kind == GRU) {
            Vec reset = load(gate, n), keep = load(gate + H, n), from_state = load(gate + 2 * H, n);
            Vec candidate = load(slot + H + at, n), change = load(slot + at, n) - candidate;
            Vec dcandidate = above * (1.f - keep) * (1.f - candidate * candidate);
            GIVE(0, dcandidate * from_state * reset * (1.f - reset)), GIVE(1, above * change * keep * (1.f - keep));
            store(dinputs + 2 * H + at, n, dcandidate), store(dgates + 2 * H + at, n, dcandidate * reset);
            direct = above * keep;
        } else {
            Vec after = load(gate, n);
            GIVE(0, kind == TANH ? above * (1.f - after * after) : only(after > 0, above));
        }
        store(dhidden + at, n, direct);
    }
}

// Without a source, zeros.
INLINE void fill(float *to, const float *from, long size) {
    from ? memcpy(to, from, sizeof(float) * size) : memset(to, 0, sizeof(float) * size);
}

#define ROW_VECTORS 8  // so many sums keep the multipliers busy
#define ROW_COLUMNS (ROW_VECTORS * LANES)

// One row of a product with a packed b. It sums in the order of `multiply`, so a row is the same in any batch.
static void multiply_row(const Product *p, const float *a, float *c) {
    long block = CEIL_DIV(p->k, CEIL_DIV(p->k, BLOCK_DEPTH));
    for (long left = 0; left < p->n; left += ROW_COLUMNS) {
        const float *panels[ROW_VECTORS / TILE_VECTORS];
        UNROLLED(int at = 0; at < ROW_VECTORS / TILE_VECTORS; at++)
            panels[at] = p->packed + (left + at * PANEL < p->n ? left + at * PANEL : left) * p->k;
        for (long first = 0; first < p->k; first += block) {
            Vec sums[ROW_VECTORS] = {0};
            for (long i = first; i < MIN(first + block, p->k); i++)
                UNROLLED(int v = 0; v < ROW_VECTORS; v++) {
                    Vec right = ((const Vec *)(panels[v / TILE_VECTORS] + i * PANEL))[v % TILE_VECTORS];
                    sums[v] = add_products(FLOAT32, sums[v], splat_word(a + i), right);
                }
            const float *start = first || p->add ? c : p->bias;
            UNROLLED(int v = 0; v < ROW_VECTORS; v++) {
                long at = left + v * LANES, n = p->n - at;
                if (n > 0) store(c + at, n, (start ? load(start + at, n) : splat(0)) + sums[v]);
            }
        }
    }
}

#define FEW_ROWS 2  // a tile costs as much for one row as for all of them, and about as much as three rows alone
#define LARGE_WEIGHT (128 * 1024)

typedef struct {
    Product whole;
    long parts;
} Columns;

static void multiply_columns(const Columns *columns, long part) {
    Product p = columns->whole;
    long strips = CEIL_DIV(p.n, ROW_COLUMNS), left = strips * part / columns->parts * ROW_COLUMNS, rows = p.m;
    p.n = MIN(strips * (part + 1) / columns->parts * ROW_COLUMNS, p.n) - left;
    p.packed += left * p.k, p.c += left;
    if (p.bias) p.bias += left;
    if (rows % TILE_ROWS <= FEW_ROWS) p.m -= rows % TILE_ROWS;
    if (p.m) multiply(p);
    for (long row = p.m; row < rows; row++) multiply_row(&p, p.a.values + row * p.a.row, p.c + row * p.c_row);
}

typedef struct {
    Floats inputs[2], weights[2], biases[2];  // by direction
    Floats first[2], last[2];                 // the hidden states and the cells, (directions, rows, H)
    Floats outputs, saved;
    bool back;  // then all but the weights and what is saved are gradients
    Kind kind;
    long H, G, directions, rows, steps, row_apart, step_apart;
    long groups, parts;  // of a direction's rows among the tasks, and of a step's columns
    int32_t *ranked, *lengths;  // the row and the length of each rank
    int32_t *running, *starts;  // each step's count of rows, and its first slot
    float *packed[2], *dgates, *dstates;
} Job;

INLINE long slot_number(const Job *job, long direction, long step, long rank) {
    return direction * job->saved->shape[1] + job->starts[step] + rank;
}

INLINE float *slot_of(const Job *job, long direction, long step, long rank) {
    return job->saved->values + slot_number(job, direction, step, rank) * job->saved->width;
}

// The second direction starts at the last token within the row's length.
INLINE long token_of(const Job *job, long direction, long step, long rank) {
    long length = job->lengths[rank], place = direction && step < length ? length - 1 - step : step;
    return job->ranked[rank] * job->row_apart + place * job->step_apart;
}

// NULL for the stand-in of a state that is not given, or that the kind does not have.
INLINE float *state_of(const Job *job, Floats states, long direction, long rank) {
    if (states->size != job->directions * job->rows * job->H) return NULL;
    return states->values + (direction * job->rows + job->ranked[rank]) * job->H;
}

INLINE float *output_of(const Job *job, long direction, long token) {
    return job->outputs->values + (token * job->directions + direction) * job->H;
}

// A group has every so many ranks, so that the groups' lengths are alike.
#define EACH_RANK(rank, end) for (long rank = group; rank < (end); rank += job->groups)
#define RANKS_BELOW(end) CEIL_DIV((end) - group, job->groups)

static void forward_rows(const Job *job, long number) {
    long H = job->H, G = job->G, direction = number / job->groups, group = number % job->groups;
    long apart = job->groups * job->saved->width, states = 1 + (job->kind == LSTM);
    const float *bias = job->biases[direction]->size == G ? job->biases[direction]->values : NULL;
    EACH_RANK(rank, job->rows) {
        for (long state = 0; state < states; state++) {
            float *to = job->lengths[rank] ? slot_of(job, direction, 0, rank) + state * H
                                           : state_of(job, job->last[state], direction, rank);
            fill(to, state_of(job, job->first[state], direction, rank), H);
        }
        for (long step = job->lengths[rank]; step < job->steps; step++)
            fill(output_of(job, direction, token_of(job, direction, step, rank)), NULL, H);
    }
    for (long step = 0; job->running[step] > group; step++) {
        float *slots = slot_of(job, direction, step, group);
        Product product = {RANKS_BELOW(job->running[step]), G, H, plain(slots, apart), .c = slots + 2 * H, apart, bias,
                           .packed = job->packed[direction]};
        parallel(job->parts, multiply_columns, (&(Columns){product, job->parts}));
        EACH_RANK(rank, job->running[step]) {
            long token = token_of(job, direction, step, rank);
            bool ends = step + 1 == job->lengths[rank];
            float *hidden =
                ends ? state_of(job, job->last[0], direction, rank) : slot_of(job, direction, step + 1, rank);
            float *cell = ends ? state_of(job, job->last[1], direction, rank) : hidden + H;
            step_forward(job->kind, H, job->inputs[direction]->values + token * G, slot_of(job, direction, step, rank),
                         hidden, cell);
            fill(output_of(job, direction, token), hidden, H);
        }
    }
}

static void back_rows(const Job *job, long number) {
    long H = job->H, G = job->G, direction = number / job->groups, group = number % job->groups;
    long states = 1 + (job->kind == LSTM);
    float *dinputs = job->inputs[direction]->values, *dstates = job->dstates + direction * job->rows * 2 * H;
    EACH_RANK(rank, job->rows) {
        for (long state = 0; state < states; state++)
            fill(dstates + (2 * rank + state) * H, state_of(job, job->last[state], direction, rank), H);
        for (long step = job->lengths[rank]; step < job->steps; step++)
            fill(dinputs + token_of(job, direction, step, rank) * G, NULL, G);
    }
    for (long step = job->lengths[group] - 1; step >= 0; step--) {
        float *dgates = job->dgates + slot_number(job, direction, step, 0) * G;
        EACH_RANK(rank, job->running[step]) {
            long token = token_of(job, direction, step, rank);
            float *dhidden = dstates + 2 * rank * H;
            EACH_VECTOR(at, n, H) add_to(dhidden + at, n, load(output_of(job, direction, token) + at, n));
            step_back(job->kind, H, slot_of(job, direction, step, rank), dhidden, dhidden + H, dinputs + token * G,
                      dgates + rank * G);
        }
        Product product = {RANKS_BELOW(job->running[step]), H, G, plain(dgates + group * G, job->groups * G),
                           .c = dstates + 2 * group * H, job->groups * 2 * H, .add = true, job->packed[direction]};
        parallel(job->parts, multiply_columns, (&(Columns){product, job->parts}));
    }
    EACH_RANK(rank, job->rows)
        for (long state = 0; state < states; state++) {
            float *to = state_of(job, job->first[state], direction, rank);
            if (to) fill(to, dstates + (2 * rank + state) * H, H);
        }
}

static void pack_direction(const Job *job, long direction) {
    const float *weight = job->weights[direction]->values;
    if (job->back) pack_right(plain(weight, job->H), job->G, job->H, job->packed[direction]);
    else pack_right(transposed(weight, job->H), job->H, job->G, job->packed[direction]);
}

// A counting sort. With too few slots for all tokens, the steps take turns in two sets of them.
static void rank_rows(Job *job, const int32_t *given) {
    long rows = job->rows, steps = job->steps;
#define LENGTH(row) (given ? MIN(MAX(given[row], 0), steps) : steps)
    int32_t *next = job->starts;
    memset(next, 0, sizeof *next * (steps + 1));
    for (long row = 0; row < rows; row++) next[LENGTH(row)]++;
    for (long step = steps, longer = 0; step >= 0; step--)
        job->running[step] = longer, longer += next[step], next[step] = job->running[step];
    for (long row = 0; row < rows; row++) {
        long rank = next[LENGTH(row)]++;
        job->ranked[rank] = row, job->lengths[rank] = LENGTH(row);
    }
    bool in_turns = job->saved->shape[1] < rows * steps;
    for (long step = 0, tokens = 0; step <= steps; tokens += job->running[step++])
        job->starts[step] = in_turns ? step % 2 * rows : tokens;
}

// `settings` has the kind, whether the rows are the first axis, and whether there are lengths. False without memory.
static bool prepare(Job *job, Ints lengths, Ints settings) {
    bool batch_first = settings->values[1];
    long H = job->H = job->weights[0]->width, G = job->G = job->weights[0]->rows;
    long rows = job->rows = job->outputs->shape[!batch_first], steps = job->steps = job->outputs->shape[batch_first];
    long directions = job->directions = job->saved->shape[0];
    job->kind = settings->values[0];
    job->row_apart = batch_first ? steps : 1, job->step_apart = batch_first ? 1 : rows;
    job->groups = MIN(CEIL_DIV(thread_count(), directions), CEIL_DIV(rows, TILE_ROWS));
    job->parts = directions * job->groups == 1 && G * H >= LARGE_WEIGHT ? thread_count() : 1;
    long packed = job->back ? packed_size(G, H) : packed_size(H, G);
    long dgates = job->back ? job->saved->rows * G : 0, dstates = job->back ? directions * rows * 2 * H : 0;
    float *scratch = shared_scratch(directions * packed + dgates + dstates + 2 * (rows + steps + 1));
    if (!scratch) return false;
    for (long direction = 0; direction < directions; direction++, scratch += packed) job->packed[direction] = scratch;
    job->dgates = scratch, job->dstates = scratch + dgates;
    job->ranked = (int32_t *)(job->dstates + dstates), job->lengths = job->ranked + rows;
    job->running = job->lengths + rows, job->starts = job->running + steps + 1;
    rank_rows(job, settings->values[2] ? lengths->values : NULL);
    parallel(directions, pack_direction, job);
    return true;
}

// The inputs are (rows, steps, G) or (steps, rows, G), and the outputs likewise with H for each direction. A tensor of
// one zero stands in for anything that is absent.
KERNEL(recur, Floats inputs, Floats reverse_inputs, Floats weight, Floats reverse_weight, Floats bias,
       Floats reverse_bias, Floats hidden, Floats cell, Ints lengths, Ints settings, Floats outputs, Floats last_hidden,
       Floats last_cell, Floats saved) {
    Job job = {{inputs, reverse_inputs}, {weight, reverse_weight}, {bias, reverse_bias}, {hidden, cell},
               {last_hidden, last_cell}, outputs, saved};
    if (!prepare(&job, lengths, settings)) return;
    long slots = saved->shape[1], used = slots < job.rows * job.steps ? 0 : job.starts[job.steps];
    for (long direction = 0; direction < job.directions; direction++)
        fill(saved->values + (direction * slots + used) * saved->width, NULL, (slots - used) * saved->width);
    last_cell->values[0] = 0;
    parallel(job.directions * job.groups, forward_rows, &job);
}

KERNEL(recur_back, Floats weight, Floats reverse_weight, Floats bias, Floats reverse_bias, Floats hidden, Floats cell,
       Ints lengths, Ints settings, Floats saved, Floats doutputs, Floats dlast_hidden, Floats dlast_cell,
       Floats dinputs, Floats dreverse_inputs, Floats dweight, Floats dreverse_weight, Floats dbias,
       Floats dreverse_bias, Floats dhidden, Floats dcell) {
    Job job = {{dinputs, dreverse_inputs}, {weight, reverse_weight}, {dbias, dreverse_bias}, {dhidden, dcell},
               {dlast_hidden, dlast_cell}, doutputs, saved, .back = true};
    if (!prepare(&job, lengths, settings)) return;
    Floats may_stand_in[] = {dreverse_inputs, dreverse_weight, dbias, dreverse_bias, dhidden, dcell};
    for (int at = 0; at < 6; at++) may_stand_in[at]->values[0] = 0;
    parallel(job.directions * job.groups, back_rows, &job);
    long H = job.H, G = job.G, tokens = job.starts[job.steps];
    for (long direction = 0; direction < job.directions; direction++) {
        float *dgates = job.dgates + slot_number(&job, direction, 0, 0) * G;
        float *to = (direction ? dreverse_weight : dweight)->values;
        Matrix before = plain(slot_of(&job, direction, 0, 0), saved->width);
        if (tokens) multiply_in_parallel((Product){G, H, tokens, transposed(dgates, G), before, to, H});
        else fill(to, NULL, G * H);
        if (job.biases[direction]->size == G) sum_rows(dgates, tokens, G, job.biases[direction]->values);
    }
}

// One step, for the cells whose caller has the loop. Both products come ready made, as (rows, G).
KERNEL(recur_once, Floats inputs, Floats from_state, Floats hidden, Floats cell, Ints settings, Floats next_hidden,
       Floats next_cell, Floats saved) {
    Kind kind = settings->values[0];
    long H = hidden->width, G = inputs->width, cell_width = kind == LSTM ? H : 0;
    next_cell->values[0] = 0;
    for (long row = 0; row < hidden->rows; row++) {
        float *slot = saved->values + row * saved->width;
        fill(slot, hidden->values + row * H, H), fill(slot + H, cell->values + row * cell_width, cell_width);
        fill(slot + 2 * H, from_state->values + row * G, G);
        step_forward(kind, H, inputs->values + row * G, slot, next_hidden->values + row * H,
                     next_cell->values + row * cell_width);
    }
}

KERNEL(recur_once_back, Floats saved, Ints settings, Floats dnext_hidden, Floats dnext_cell, Floats dinputs,
       Floats dfrom_state, Floats dhidden, Floats dcell) {
    Kind kind = settings->values[0];
    long H = dhidden->width, G = dinputs->width, cell_width = kind == LSTM ? H : 0;
    fill(dhidden->values, dnext_hidden->values, dhidden->size), fill(dcell->values, dnext_cell->values, dcell->size);
    for (long row = 0; row < dhidden->rows; row++)
        step_back(kind, H, saved->values + row * saved->width, dhidden->values + row * H,
                  dcell->values + row * cell_width, dinputs->values + row * G, dfrom_state->values + row * G);
}
