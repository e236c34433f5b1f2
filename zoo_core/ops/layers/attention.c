// Attention over packed rows, one example at a time, so that neither padding nor a neighbour costs anything.
//
// Shapes: queries (R, Q, H, D), keys and values (R, K, H, D). `mask` is (R, Q + K, 2): the sequence id and the position
// of each query and then of each key. A query sees the keys of its sequence whose position is at most its own. With a
// third column, it sees only those whose position is at least that. Sequence 0 is padding, and gets zeros.
// The weights are not kept: the backward pass works them out again.
#include "dropout.h"

typedef struct {
    Floats queries, keys, values;
    Ints mask;
    Floats output;  // the mixed values or the scores; on the way back, their gradient
    Floats dqueries, dkeys, dvalues;
    Dropout dropout;
    long sequences, head_groups;
    int32_t *places;
} Job;

// The tokens of one example on one side.
typedef struct {
    long columns, count, first;  // `first` is where the row starts in the tensor
    int32_t *places;
    const int32_t *mask;
} Side;

static Side side_of(const int32_t *mask, long columns, long tokens, long row, int sequence, int32_t *places) {
    long count = 0;
    for (long place = 0; place < tokens; place++)
        if (mask[columns * place] == sequence) places[count++] = place;
    return (Side){columns, count, row * tokens, places, mask};
}

// What one task works on: some heads of one example.
typedef struct {
    Side queries, keys;
    long first_head, heads, depth;  // heads are counted on over the rows
    long width, left, span;         // of a token's values: all, those before the task's, and the task's
    bool counts;                    // it is not padding, and has both sides
} Example;

static Example example_of(const Job *job, long number) {
    long all_queries = job->queries->shape[1], tokens = all_queries + job->keys->shape[1], heads = job->keys->shape[2],
         depth = job->keys->shape[3];
    long group = number % job->head_groups, sequence = number / job->head_groups % job->sequences;
    long row = number / job->head_groups / job->sequences, group_heads = heads / job->head_groups;
    long columns = job->mask->width;
    const int32_t *mask = job->mask->values + columns * row * tokens;
    int32_t *places = job->places + tokens * (group + job->head_groups * row);
    for (long at = 0; at < tokens; at++) places += mask[columns * at] < sequence;  // each sequence has its own part
    Side queries = side_of(mask, columns, all_queries, row, sequence, places);
    Side keys =
        side_of(mask + columns * all_queries, columns, tokens - all_queries, row, sequence, places + queries.count);
    return (Example){queries,
                     keys,
                     row * heads + group * group_heads,
                     group_heads,
                     depth,
                     heads * depth,
                     group * group_heads * depth,
                     group_heads * depth,
                     sequence && queries.count && keys.count};
}

INLINE int32_t mask_at(Side side, long token, int column) {
    return side.mask[side.columns * side.places[token] + column];
}

static void take(const Example *e, Side side, const float *tensor, float *block) {
    for (long token = 0; token < side.count; token++)
        memcpy(block + token * e->span, tensor + (side.first + side.places[token]) * e->width + e->left,
               sizeof(float) * e->span);
}

// Without a block, zeros.
static void put(const Example *e, Side side, float *tensor, const float *block) {
    for (long token = 0; token < side.count; token++) {
        float *token_values = tensor + (side.first + side.places[token]) * e->width + e->left;
        block ? memcpy(token_values, block + token * e->span, sizeof(float) * e->span)
              : memset(token_values, 0, sizeof(float) * e->span);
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
    if (!dropout->table || keys.places[keys.count - 1] - keys.places[0] == keys.count - 1)
        EACH_VECTOR(at, n, keys.count)
            store(to + at, LANES, dropped(dropout, row_start + keys.places[0] + at, load(from + at, LANES)));
    else
        for (long at = 0; at < keys.count; at++) to[at] = from[at] * factor_at(dropout, row_start + keys.places[at]);
}

static void attend_example(const Job *job, long number) {
    bool back = job->dqueries;
    Example e = example_of(job, number);
    Side queries = e.queries, keys = e.keys;
    long m = queries.count, n = keys.count, pitch = CEIL_DIV(n, LANES) * LANES, span = e.span, depth = e.depth;
    if (!e.counts) {
        put(&e, queries, (back ? job->dqueries : job->output)->values, NULL);
        if (back) put(&e, keys, job->dkeys->values, NULL), put(&e, keys, job->dvalues->values, NULL);
        return;
    }
    float *weights = thread_scratch(2 * m * pitch + (3 * m + 4 * n) * span);
    if (!weights) return;
    float *kept = weights + m * pitch, *q = kept + m * pitch, *mixed = q + m * span, *dq = mixed + m * span;
    float *k = dq + m * span, *v = k + n * span, *dk = v + n * span, *dv = dk + n * span, scale = 1 / sqrtf(depth);
    take(&e, queries, job->queries->values, q), take(&e, keys, job->keys->values, k),
        take(&e, keys, job->values->values, v);
    if (back) take(&e, queries, job->output->values, mixed);
    Dropout dropout = job->dropout;
    int32_t earliest = INT32_MAX, latest = INT32_MIN;
    for (long j = 0; j < n; j++)
        earliest = MIN(earliest, mask_at(keys, j, 1)), latest = MAX(latest, mask_at(keys, j, 1));

    for (long head = 0, h = 0; head < e.heads; head++, h += depth) {
        long head_start = (e.first_head + head) * job->queries->shape[1], all_keys = job->keys->shape[1];
        multiply((Product){m, n, depth, plain(q + h, span), transposed(k + h, span), weights, pitch});
        for (long i = 0; i < m; i++) {
            float *row_weights = weights + i * pitch;
            int32_t last = mask_at(queries, i, 1), first = queries.columns > 2 ? mask_at(queries, i, 2) : INT32_MIN;
            for (long j = 0; (last < latest || first > earliest) && j < n; j++)
                if (mask_at(keys, j, 1) > last || mask_at(keys, j, 1) < first) row_weights[j] = -1e30f;
            softmax(row_weights, n, scale);
            drop(&dropout, (head_start + queries.places[i]) * all_keys, keys, row_weights, kept + i * pitch);
        }
        if (!back) {
            multiply((Product){m, depth, n, plain(kept, pitch), plain(v + h, span), mixed + h, span});
            continue;
        }
        multiply((Product){n, depth, m, transposed(kept, pitch), plain(mixed + h, span), dv + h, span});
        float *dscores = kept;
        multiply((Product){m, n, depth, plain(mixed + h, span), transposed(v + h, span), dscores, pitch});
        for (long i = 0; i < m; i++) {
            float *drow = dscores + i * pitch, *shares = weights + i * pitch;
            drop(&dropout, (head_start + queries.places[i]) * all_keys, keys, drow, drow);
            Vec along = {0};
            EACH_VECTOR(at, rest, n) along += load(drow + at, rest) * load(shares + at, LANES);
            float mean = sum_of(along);
            EACH_VECTOR(at, rest, n)
                store(drow + at, LANES, (load(drow + at, rest) - mean) * load(shares + at, LANES) * scale);
        }
        multiply((Product){m, depth, n, plain(dscores, pitch), plain(k + h, span), dq + h, span});
        multiply((Product){n, depth, m, transposed(dscores, pitch), plain(q + h, span), dk + h, span});
    }
    put(&e, queries, (back ? job->dqueries : job->output)->values, back ? dq : mixed);
    if (back) put(&e, keys, job->dkeys->values, dk), put(&e, keys, job->dvalues->values, dv);
}

static void score_example(const Job *job, long number) {
    bool back = job->dqueries;
    Example e = example_of(job, number);
    long m = e.queries.count, n = e.keys.count, span = e.span;
    float *scores = e.counts ? thread_scratch(m * n + 2 * (m + n) * span) : NULL, scale = 1 / sqrtf(e.depth);
    if (!scores) {
        if (back) put(&e, e.queries, job->dqueries->values, NULL), put(&e, e.keys, job->dkeys->values, NULL);
        return;
    }
    float *q = scores + m * n, *dq = q + m * span, *k = dq + m * span, *dk = k + n * span;
    take(&e, e.queries, job->queries->values, q), take(&e, e.keys, job->keys->values, k);
    for (long head = 0, h = 0; head < e.heads; head++, h += e.depth) {
        if (!back) multiply((Product){m, n, e.depth, plain(q + h, span), transposed(k + h, span), scores, n});
        for (long i = 0; i < m; i++) {
            float *line = job->output->values +
                          ((e.first_head + head) * job->queries->shape[1] + e.queries.places[i]) * job->keys->shape[1];
            for (long j = 0; j < n; j++)
                if (back) scores[i * n + j] = line[e.keys.places[j]] * scale;
                else line[e.keys.places[j]] = scores[i * n + j] * scale;
        }
        if (!back) continue;
        multiply((Product){m, e.depth, n, plain(scores, n), plain(k + h, span), dq + h, span});
        multiply((Product){n, e.depth, m, transposed(scores, n), plain(q + h, span), dk + h, span});
    }
    if (back) put(&e, e.queries, job->dqueries->values, dq), put(&e, e.keys, job->dkeys->values, dk);
}

static void each_example(Job job, void (*task)(const Job *, long)) {
    long rows = job.mask->shape[0], tokens = job.mask->rows;
    job.sequences = job.head_groups = 1;
    for (long at = 0; at < tokens; at++) {
        if (!are_below(job.mask->values + job.mask->width * at, 1, INT32_MAX)) return;
        job.sequences = MAX(job.sequences, job.mask->values[job.mask->width * at] + 1);
    }
    if (rows * job.sequences < 8 * thread_count()) job.head_groups = job.keys->shape[2];
    if ((job.places = (int32_t *)shared_scratch(tokens * job.head_groups)))
        parallel(rows * job.sequences * job.head_groups, task, &job);
}

KERNEL(attention, Floats queries, Floats keys, Floats values, Ints mask, Longs key, Longs layer, Floats mixed) {
    each_example((Job){queries, keys, values, mask, mixed, .dropout = dropout_of(key, layer)}, attend_example);
}

KERNEL(attention_back, Floats queries, Floats keys, Floats values, Ints mask, Longs key, Longs layer, Floats dmixed,
       Floats dqueries, Floats dkeys, Floats dvalues) {
    each_example((Job){queries, keys, values, mask, dmixed, dqueries, dkeys, dvalues, dropout_of(key, layer)},
                 attend_example);
}

KERNEL(attention_scores, Floats queries, Floats keys, Ints mask, Floats scores) {
    memset(scores->values, 0, sizeof(float) * scores->size);
    each_example((Job){queries, keys, NULL, mask, scores}, score_example);
}

KERNEL(attention_scores_back, Floats queries, Floats keys, Ints mask, Floats dscores, Floats dqueries, Floats dkeys) {
    each_example((Job){queries, keys, NULL, mask, dscores, dqueries, dkeys}, score_example);
}
