// Attention over packed rows, one example at a time, so that neither padding nor a neighbour costs anything.
//
// Shapes: queries (R, Q, H, D), keys and values (R, K, G, D), where H / G neighbouring heads share a head of keys.
// `mask` is (R, Q + K, 2): the sequence id and the position of each query and then of each key. A query sees the keys
// of its sequence whose position is at most its own. With a third column, it sees only those whose position is at least
// that. Sequence 0 is padding, and gets zeros. With a mask of one number, a query sees every key of its row.
// `bias` is (R, H, Q, K), where R, H and Q may each be 1.
// The weights are not kept: the backward pass works them out again.
#include "dropout.h"

typedef struct {
    Floats queries, keys, values;
    Ints mask;
    float scale;
    Floats output;  // the mixed values or the scores; on the way back, their gradient
    Floats dqueries, dkeys, dvalues;
    Dropout dropout;
    Floats bias, dscores;
    long sequences, head_groups;
    int32_t *places;
} Job;

// The tokens of one example on one side.
typedef struct {
    long columns, count, first;  // `first` is where the row starts in the tensor
    int32_t *places;
    const int32_t *mask;
    long width, left, span;  // of a token's values: all, those before the task's, and the task's
} Side;

static Side side_of(Floats tensor, long row, const int32_t *mask, long columns, int sequence, int32_t *places) {
    long count = 0, tokens = tensor->shape[1];
    for (long place = 0; place < tokens; place++)
        if (!mask || mask[columns * place] == sequence) places[count++] = place;
    return (Side){columns, count, row * tokens, places, mask, tensor->shape[2] * tensor->width};
}

// What one task works on: some heads of one example.
typedef struct {
    Side queries, keys;
    long row, first_head, heads, sharing, depth;  // `sharing` heads have the same keys
    bool counts;                                  // it is not padding, and has both sides
} Example;

static Example example_of(const Job *job, long number) {
    long all_queries = job->queries->shape[1], tokens = all_queries + job->keys->shape[1], depth = job->keys->width;
    long group = number % job->head_groups, sequence = number / job->head_groups % job->sequences;
    long row = number / job->head_groups / job->sequences, columns = job->mask->width;
    long heads = job->queries->shape[2] / job->head_groups, sharing = job->queries->shape[2] / job->keys->shape[2];
    const int32_t *mask = columns > 1 ? job->mask->values + columns * row * tokens : NULL;
    int32_t *places = job->places + tokens * (group + job->head_groups * row);
    for (long at = 0; mask && at < tokens; at++) places += mask[columns * at] < sequence;  // each has its own part
    Side queries = side_of(job->queries, row, mask, columns, sequence, places);
    Side keys =
        side_of(job->keys, row, mask ? mask + columns * all_queries : NULL, columns, sequence, places + queries.count);
    queries.left = group * heads * depth, queries.span = heads * depth;
    keys.left = group * heads / sharing * depth, keys.span = CEIL_DIV(heads, sharing) * depth;
    bool counts = (sequence || !mask) && queries.count && keys.count;
    return (Example){queries, keys, row, group * heads, heads, sharing, depth, counts};
}

INLINE int32_t mask_at(Side side, long token, int column) {
    return side.mask ? side.mask[side.columns * side.places[token] + column] : 0;
}

INLINE bool is_one_run(Side side) { return side.places[side.count - 1] - side.places[0] == side.count - 1; }

// Where a query's line starts in a tensor (R, H, Q, K), whose first three axes may have the length 1.
INLINE long line_of(const int64_t *shape, const Example *e, long head, long query) {
    long row = shape[0] > 1 ? e->row : 0, place = shape[2] > 1 ? e->queries.places[query] : 0;
    return ((row * shape[1] + (shape[1] > 1 ? e->first_head + head : 0)) * shape[2] + place) * shape[3];
}

INLINE float *start_of(Side side, Floats tensor) {
    return tensor->values + (side.first + side.places[0]) * side.width + side.left;
}

static void take(Side side, const float *tensor, float *block) {
    for (long token = 0; token < side.count; token++)
        memcpy(block + token * side.span, tensor + (side.first + side.places[token]) * side.width + side.left,
               sizeof(float) * side.span);
}

// Without a block, zeros.
static void put(Side side, float *tensor, const float *block) {
    for (long token = 0; token < side.count; token++) {
        float *token_values = tensor + (side.first + side.places[token]) * side.width + side.left;
        block ? memcpy(token_values, block + token * side.span, sizeof(float) * side.span)
              : memset(token_values, 0, sizeof(float) * side.span);
    }
}

static void softmax(float *scores, long size, float scale) {
    float largest = row_largest(scores, size);
    Vec total = {0};
    EACH_VECTOR(at, n, size) {
        Vec share = only(first_lanes(n), exponential((load(scores + at, LANES) - largest) * scale));
        store(scores + at, LANES, share), total += share;
    }
    float inverse = 1 / sum_of(total);
    EACH_VECTOR(at, n, size) store(scores + at, LANES, load(scores + at, LANES) * inverse);
}

static void drop(Dropout *dropout, long row_start, Side keys, const float *from, float *to) {
    if (!dropout->table || is_one_run(keys))
        EACH_VECTOR(at, n, keys.count)
            store(to + at, LANES, dropped(dropout, row_start + keys.places[0] + at, load(from + at, LANES)));
    else
        for (long at = 0; at < keys.count; at++) to[at] = from[at] * factor_at(dropout, row_start + keys.places[at]);
}

static void scale_and_add(float *scores, float scale, Side keys, const float *line) {
    if (is_one_run(keys))
        EACH_VECTOR(at, n, keys.count)
            store(scores + at, LANES, load(scores + at, n) * scale + load(line + keys.places[0] + at, n));
    else
        for (long at = 0; at < keys.count; at++) scores[at] = scores[at] * scale + line[keys.places[at]];
}

static void scale_and_spread(const float *scores, float scale, Side keys, float *line) {
    if (is_one_run(keys))
        EACH_VECTOR(at, n, keys.count) store(line + keys.places[0] + at, n, load(scores + at, n) * scale);
    else
        for (long at = 0; at < keys.count; at++) line[keys.places[at]] = scores[at] * scale;
}

static void attend_example(const Job *job, long number) {
    bool back = job->dqueries;
    Example e = example_of(job, number);
    Side queries = e.queries, keys = e.keys;
    long m = queries.count, n = keys.count, pitch = CEIL_DIV(n, LANES) * LANES, depth = e.depth;
    long span = queries.span, key_span = keys.span;
    if (!e.counts) {
        put(queries, (back ? job->dqueries : job->output)->values, NULL);
        if (back) put(keys, job->dkeys->values, NULL), put(keys, job->dvalues->values, NULL);
        return;
    }
    float *weights = thread_scratch(2 * m * pitch + 3 * m * span + 4 * n * key_span + n);
    if (!weights) return;
    float *kept = weights + m * pitch, *q = kept + m * pitch, *mixed = q + m * span, *dq = mixed + m * span;
    float *k = dq + m * span, *v = k + n * key_span, *dk = v + n * key_span, *dv = dk + n * key_span;
    bool in_place = !back && is_one_run(queries) && is_one_run(keys);
    if (in_place) {
        q = start_of(queries, job->queries), mixed = start_of(queries, job->output), span = queries.width;
        k = start_of(keys, job->keys), v = start_of(keys, job->values), key_span = keys.width;
    } else take(queries, job->queries->values, q), take(keys, job->keys->values, k), take(keys, job->values->values, v);
    if (back) take(queries, job->output->values, mixed);
    else if (!job->dropout.table) kept = weights;
    Dropout dropout = job->dropout;
    const float scale = job->scale;
    const int64_t *all = job->queries->shape, scores_shape[] = {all[0], all[2], all[1], job->keys->shape[1]};
    int32_t earliest = INT32_MAX, latest = INT32_MIN;
    int32_t *positions = (int32_t *)(dv + n * keys.span);
    for (long j = 0; j < n; j++) {
        positions[j] = mask_at(keys, j, 1);
        earliest = MIN(earliest, positions[j]), latest = MAX(latest, positions[j]);
    }

    for (long head = 0; head < e.heads; head++) {
        long h = head * depth, g = head / e.sharing * depth;
        multiply((Product){m, n, depth, plain(q + h, span), transposed(k + g, key_span), weights, pitch});
        for (long i = 0; i < m; i++) {
            float *row_weights = weights + i * pitch;
            if (job->bias)
                scale_and_add(row_weights, scale, keys, job->bias->values + line_of(job->bias->shape, &e, head, i));
            int32_t last = mask_at(queries, i, 1), first = queries.columns > 2 ? mask_at(queries, i, 2) : INT32_MIN;
            if (last < latest || first > earliest)
                EACH_VECTOR(at, rest, n) {
                    Bits at_keys = (Bits)load((const float *)positions + at, rest);
                    Vec scores = load(row_weights + at, LANES);
                    store(row_weights + at, LANES, pick((at_keys > last) | (at_keys < first), splat(-1e30f), scores));
                }
            softmax(row_weights, n, job->bias ? 1 : scale);
            if (kept != weights)
                drop(&dropout, line_of(scores_shape, &e, head, i), keys, row_weights, kept + i * pitch);
        }
        if (!back) {
            multiply((Product){m, depth, n, plain(kept, pitch), plain(v + g, key_span), mixed + h, span});
            continue;
        }
        bool add = head % e.sharing;
        multiply((Product){n, depth, m, transposed(kept, pitch), plain(mixed + h, span), dv + g, key_span, .add = add});
        float *dscores = kept;
        multiply((Product){m, n, depth, plain(mixed + h, span), transposed(v + g, key_span), dscores, pitch});
        for (long i = 0; i < m; i++) {
            float *drow = dscores + i * pitch, *shares = weights + i * pitch;
            long line = line_of(scores_shape, &e, head, i);
            drop(&dropout, line, keys, drow, drow);
            Vec along = {0};
            EACH_VECTOR(at, rest, n) along += load(drow + at, rest) * load(shares + at, LANES);
            float mean = sum_of(along);
            EACH_VECTOR(at, rest, n)
                store(drow + at, LANES, (load(drow + at, rest) - mean) * load(shares + at, LANES) * scale);
            if (job->dscores) scale_and_spread(drow, 1 / scale, keys, job->dscores->values + line);
        }
        multiply((Product){m, depth, n, plain(dscores, pitch), plain(k + g, key_span), dq + h, span});
        multiply((Product){n, depth, m, transposed(dscores, pitch), plain(q + h, span), dk + g, key_span, .add = add});
    }
    if (!in_place) put(queries, (back ? job->dqueries : job->output)->values, back ? dq : mixed);
    if (back) put(keys, job->dkeys->values, dk), put(keys, job->dvalues->values, dv);
}

static void score_example(const Job *job, long number) {
    bool back = job->dqueries;
    Example e = example_of(job, number);
    long m = e.queries.count, n = e.keys.count, span = e.queries.span, key_span = e.keys.span, depth = e.depth;
    float *scores = e.counts ? thread_scratch(m * n + 2 * (m * span + n * key_span)) : NULL;
    if (!scores) {
        if (back) put(e.queries, job->dqueries->values, NULL), put(e.keys, job->dkeys->values, NULL);
        return;
    }
    float *q = scores + m * n, *dq = q + m * span, *k = dq + m * span, *dk = k + n * key_span;
    take(e.queries, job->queries->values, q), take(e.keys, job->keys->values, k);
    for (long head = 0; head < e.heads; head++) {
        long h = head * depth, g = head / e.sharing * depth;
        if (!back) multiply((Product){m, n, depth, plain(q + h, span), transposed(k + g, key_span), scores, n});
        for (long i = 0; i < m; i++) {
            float *line = job->output->values + line_of(job->output->shape, &e, head, i);
            if (!back) scale_and_spread(scores + i * n, job->scale, e.keys, line);
            for (long j = 0; back && j < n; j++) scores[i * n + j] = line[e.keys.places[j]] * job->scale;
        }
        if (!back) continue;
        bool add = head % e.sharing;
        multiply((Product){m, depth, n, plain(scores, n), plain(k + g, key_span), dq + h, span});
        multiply((Product){n, depth, m, transposed(scores, n), plain(q + h, span), dk + g, key_span, .add = add});
    }
    if (back) put(e.queries, job->dqueries->values, dq), put(e.keys, job->dkeys->values, dk);
}

static void each_example(Job job, void (*task)(const Job *, long)) {
    long rows = job.keys->shape[0], tokens = rows * (job.queries->shape[1] + job.keys->shape[1]);
    job.sequences = job.head_groups = 1;
    for (long at = 0; job.mask->width > 1 && at < tokens; at++) {
        if (!are_below(job.mask->values + job.mask->width * at, 1, INT32_MAX)) return;
        job.sequences = MAX(job.sequences, job.mask->values[job.mask->width * at] + 1);
    }
    // Heads that share their keys add to one gradient, and so stay in one task on the way back.
    if (rows * job.sequences < 8 * thread_count()) job.head_groups = (job.dkeys ? job.keys : job.queries)->shape[2];
    if ((job.places = (int32_t *)shared_scratch(tokens * job.head_groups)))
        parallel(rows * job.sequences * job.head_groups, task, &job);
}

KERNEL(attention, Floats queries, Floats keys, Floats values, Ints mask, Floats scale, Longs key, Longs layer,
       Floats mixed) {
    each_example((Job){queries, keys, values, mask, *scale->values, mixed, .dropout = dropout_of(key, layer)},
                 attend_example);
}

KERNEL(attention_back, Floats queries, Floats keys, Floats values, Ints mask, Floats scale, Longs key, Longs layer,
       Floats dmixed, Floats dqueries, Floats dkeys, Floats dvalues) {
    Job job = {queries, keys, values, mask, *scale->values, dmixed, dqueries, dkeys, dvalues, dropout_of(key, layer)};
    each_example(job, attend_example);
}

KERNEL(biased_attention, Floats queries, Floats keys, Floats values, Ints mask, Floats bias, Floats scale, Longs key,
       Longs layer, Floats mixed) {
    each_example((Job){queries, keys, values, mask, *scale->values, mixed, .dropout = dropout_of(key, layer), bias},
                 attend_example);
}

KERNEL(biased_attention_back, Floats queries, Floats keys, Floats values, Ints mask, Floats bias, Floats scale,
       Longs key, Longs layer, Floats dmixed, Floats dqueries, Floats dkeys, Floats dvalues, Floats dscores) {
    Job job = {queries, keys, values, mask, *scale->values, dmixed, dqueries, dkeys, dvalues, dropout_of(key, layer)};
    job.bias = bias, job.dscores = dscores;
    if (mask->width > 1) memset(dscores->values, 0, sizeof(float) * dscores->size);
    each_example(job, attend_example);
}

typedef struct {
    Floats dscores, dbias;
} BiasSums;

static void sum_bias_span(const BiasSums *job, long span) {
    const int64_t *all = job->dscores->shape, *own = job->dbias->shape;
    long keys = all[3];
    EACH_ROW(line, span, job->dbias->rows, job->dscores->size / job->dbias->rows) {
        float *sums = memset(job->dbias->values + line * keys, 0, sizeof(float) * keys);
        long row = line / own[2] / own[1], head = line / own[2] % own[1], query = line % own[2];
        for (long r = row; r <= row + all[0] - own[0]; r++)
            for (long h = head; h <= head + all[1] - own[1]; h++)
                for (long q = query; q <= query + all[2] - own[2]; q++) {
                    const float *from = job->dscores->values + ((r * all[1] + h) * all[2] + q) * keys;
                    EACH_VECTOR(at, n, keys) add_to(sums + at, n, load(from + at, n));
                }
    }
}

// Sums over the axes that the bias was spread along.
KERNEL(attention_to_bias, Floats dscores, Floats bias, Floats dbias) {
    parallel(spans(dbias->rows, dscores->size / dbias->rows), sum_bias_span, (&(BiasSums){dscores, dbias}));
}

KERNEL(attention_scores, Floats queries, Floats keys, Ints mask, Floats scale, Floats scores) {
    memset(scores->values, 0, sizeof(float) * scores->size);
    each_example((Job){queries, keys, NULL, mask, *scale->values, scores}, score_example);
}

KERNEL(attention_scores_back, Floats queries, Floats keys, Ints mask, Floats scale, Floats dscores, Floats dqueries,
       Floats dkeys) {
    each_example((Job){queries, keys, NULL, mask, *scale->values, dscores, dqueries, dkeys}, score_example);
}
