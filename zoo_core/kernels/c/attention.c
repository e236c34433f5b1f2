// Attention over packed rows, one example at a time, so that neither padding nor a neighbour costs anything.
//
// Shapes: queries (R, Q, H, D), keys and values (R, K, H, D). `sight` is (R, Q + K, 2): the owner and the order of each
// query and then of each key. A query sees the keys of its owner whose order is at most its own. Owner 0 is padding,
// and gets zeros. The weights are not kept: the backward pass works them out again.
#include "dropout.h"

enum { QUERIES, KEYS, VALUES, SIGHT, KEY, LAYER, MIXED, DMIXED = MIXED, DQUERIES, DKEYS, DVALUES };

typedef struct {
    const Call *call;
    const int32_t *sight;
    long owners, head_groups;
    bool back;
} Job;

// The tokens of one example on one side.
typedef struct {
    long count, first;  // `first` is where the row starts in the tensor
    int32_t *places;
    const int32_t *sight;
} Side;

static Side side_of(const int32_t *sight, long tokens, long row, int owner, int32_t *places) {
    long count = 0;
    for (long place = 0; place < tokens; place++)
        if (sight[2 * place] == owner) places[count++] = place;
    return (Side){count, row * tokens, places, sight};
}

// What one task works on: some heads of one example.
typedef struct {
    Side queries, keys;
    long first_head, heads, depth;  // heads are counted on over the rows
    long width, left, span;         // of a token's values: all, those before the task's, and the task's
    bool counts;                    // it is not padding, and has both sides
} Example;

static Example example_of(const Job *job, long number) {
    const Call *call = job->call;
    long all_queries = AXIS(QUERIES, 1), tokens = all_queries + AXIS(KEYS, 1), heads = AXIS(KEYS, 2),
         depth = AXIS(KEYS, 3);
    long group = number % job->head_groups, owner = number / job->head_groups % job->owners;
    long row = number / job->head_groups / job->owners, own_heads = heads / job->head_groups;
    const int32_t *sight = job->sight + 2 * row * tokens;
    int32_t *places = (int32_t *)call->shared + tokens * (group + job->head_groups * row);
    for (long at = 0; at < tokens; at++) places += sight[2 * at] < owner;  // each owner has its own part
    Side queries = side_of(sight, all_queries, row, owner, places);
    Side keys = side_of(sight + 2 * all_queries, tokens - all_queries, row, owner, places + queries.count);
    return (Example){queries,
                     keys,
                     row * heads + group * own_heads,
                     own_heads,
                     depth,
                     heads * depth,
                     group * own_heads * depth,
                     own_heads * depth,
                     owner && queries.count && keys.count};
}

static void take(const Example *e, Side side, const float *tensor, float *block) {
    for (long token = 0; token < side.count; token++)
        memcpy(block + token * e->span, tensor + (side.first + side.places[token]) * e->width + e->left,
               sizeof(float) * e->span);
}

// Without a block, zeros.
static void put(const Example *e, Side side, float *tensor, const float *block) {
    for (long token = 0; token < side.count; token++) {
        float *own = tensor + (side.first + side.places[token]) * e->width + e->left;
        block ? memcpy(own, block + token * e->span, sizeof(float) * e->span) : memset(own, 0, sizeof(float) * e->span);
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
    const Call *call = job->call;
    Example e = example_of(job, number);
    Side queries = e.queries, keys = e.keys;
    long m = queries.count, n = keys.count, pitch = CEIL_DIV(n, LANES) * LANES, span = e.span, depth = e.depth;
    if (!e.counts) {
        put(&e, queries, FLOATS(job->back ? DQUERIES : MIXED), NULL);
        if (job->back) put(&e, keys, FLOATS(DKEYS), NULL), put(&e, keys, FLOATS(DVALUES), NULL);
        return;
    }
    float *weights = own_scratch(2 * m * pitch + (3 * m + 4 * n) * span);
    if (!weights) return;
    float *kept = weights + m * pitch, *q = kept + m * pitch, *mixed = q + m * span, *dq = mixed + m * span;
    float *k = dq + m * span, *v = k + n * span, *dk = v + n * span, *dv = dk + n * span, scale = 1 / sqrtf(depth);
    take(&e, queries, FLOATS(QUERIES), q), take(&e, keys, FLOATS(KEYS), k), take(&e, keys, FLOATS(VALUES), v);
    if (job->back) take(&e, queries, FLOATS(DMIXED), mixed);
    Dropout dropout = dropout_at(call, KEY);
    int32_t latest = INT32_MIN;
    for (long j = 0; j < n; j++) latest = MAX(latest, keys.sight[2 * keys.places[j] + 1]);

    for (long head = 0, h = 0; head < e.heads; head++, h += depth) {
        long head_start = (e.first_head + head) * AXIS(QUERIES, 1), all_keys = AXIS(KEYS, 1);
        multiply((Product){m, n, depth, plain(q + h, span), turned(k + h, span), weights, pitch});
        for (long i = 0; i < m; i++) {
            float *own = weights + i * pitch;
            int32_t order = queries.sight[2 * queries.places[i] + 1];
            for (long j = 0; order < latest && j < n; j++)
                if (keys.sight[2 * keys.places[j] + 1] > order) own[j] = -1e30f;
            softmax(own, n, scale);
            drop(&dropout, (head_start + queries.places[i]) * all_keys, keys, own, kept + i * pitch);
        }
        if (!job->back) {
            multiply((Product){m, depth, n, plain(kept, pitch), plain(v + h, span), mixed + h, span});
            continue;
        }
        multiply((Product){n, depth, m, turned(kept, pitch), plain(mixed + h, span), dv + h, span});
        float *dscores = kept;
        multiply((Product){m, n, depth, plain(mixed + h, span), turned(v + h, span), dscores, pitch});
        for (long i = 0; i < m; i++) {
            float *own = dscores + i * pitch, *shares = weights + i * pitch;
            drop(&dropout, (head_start + queries.places[i]) * all_keys, keys, own, own);
            Vec along = {0};
            EACH_VECTOR(at, rest, n) along += load(own + at, rest) * load(shares + at, LANES);
            float mean = sum_of(along);
            EACH_VECTOR(at, rest, n)
                store(own + at, LANES, (load(own + at, rest) - mean) * load(shares + at, LANES) * scale);
        }
        multiply((Product){m, depth, n, plain(dscores, pitch), plain(k + h, span), dq + h, span});
        multiply((Product){n, depth, m, turned(dscores, pitch), plain(q + h, span), dk + h, span});
    }
    put(&e, queries, FLOATS(job->back ? DQUERIES : MIXED), job->back ? dq : mixed);
    if (job->back) put(&e, keys, FLOATS(DKEYS), dk), put(&e, keys, FLOATS(DVALUES), dv);
}

// Forward: queries, keys, sight -> scores. Back: queries, keys, sight, dscores -> dqueries, dkeys.
static void score_example(const Job *job, long number) {
    const Call *call = job->call;
    Example e = example_of(job, number);
    long m = e.queries.count, n = e.keys.count, span = e.span;
    float *scores = e.counts ? own_scratch(m * n + 2 * (m + n) * span) : NULL, scale = 1 / sqrtf(e.depth);
    if (!scores) {
        if (job->back) put(&e, e.queries, FLOATS(4), NULL), put(&e, e.keys, FLOATS(5), NULL);
        return;
    }
    float *q = scores + m * n, *dq = q + m * span, *k = dq + m * span, *dk = k + n * span;
    take(&e, e.queries, FLOATS(QUERIES), q), take(&e, e.keys, FLOATS(KEYS), k);
    for (long head = 0, h = 0; head < e.heads; head++, h += e.depth) {
        if (!job->back) multiply((Product){m, n, e.depth, plain(q + h, span), turned(k + h, span), scores, n});
        for (long i = 0; i < m; i++) {
            float *line = FLOATS(3) + ((e.first_head + head) * AXIS(QUERIES, 1) + e.queries.places[i]) * AXIS(KEYS, 1);
            for (long j = 0; j < n; j++)
                if (job->back) scores[i * n + j] = line[e.keys.places[j]] * scale;
                else line[e.keys.places[j]] = scores[i * n + j] * scale;
        }
        if (!job->back) continue;
        multiply((Product){m, e.depth, n, plain(scores, n), plain(k + h, span), dq + h, span});
        multiply((Product){n, e.depth, m, turned(scores, n), plain(q + h, span), dk + h, span});
    }
    if (job->back) put(&e, e.queries, FLOATS(4), dq), put(&e, e.keys, FLOATS(5), dk);
}

static void each_example(Call *call, int sight, void (*task)(const Job *, long), bool back) {
    Job job = {call, INTS(sight), 1, 1, back};
    long rows = AXIS(sight, 0), tokens = ROWS(sight);
    for (long at = 0; at < tokens; at++) {
        if (!are_below(job.sight + 2 * at, 1, INT32_MAX)) return;
        job.owners = MAX(job.owners, job.sight[2 * at] + 1);
    }
    if (rows * job.owners < 8 * thread_count()) job.head_groups = AXIS(KEYS, 2);
    if ((call->shared = shared_scratch(tokens * job.head_groups)))
        parallel(rows * job.owners * job.head_groups, task, &job);
}

// queries, keys, values, sight, key, layer -> mixed
KERNEL(attention) { each_example(call, SIGHT, attend_example, false); }

// queries, keys, values, sight, key, layer, dmixed -> dqueries, dkeys, dvalues
KERNEL(attention_back) { each_example(call, SIGHT, attend_example, true); }

KERNEL(attention_scores) {
    memset(FLOATS(3), 0, sizeof(float) * size_of(call, 3));
    each_example(call, 2, score_example, false);
}

KERNEL(attention_scores_back) { each_example(call, 2, score_example, true); }
