// Dropout alone. Its gradient is the same kernel on dy.
#include "dropout.h"

#define CHUNK 8192

typedef struct {
    Floats x, y;
    Dropout dropout;
} Job;

static void drop_chunk(const Job *job, long chunk) {
    Dropout dropout = job->dropout;
    long first = chunk * CHUNK;
    const float *x = job->x->values + first;
    float *y = job->y->values + first;
    EACH_VECTOR(at, n, MIN(CHUNK, job->x->size - first))
        store(y + at, n, dropped(&dropout, first + at, load(x + at, n)));
}

KERNEL(drop, Floats x, Longs key, Longs layer, Floats y) {
    Job job = {x, y, dropout_of(key, layer)};
    parallel(CEIL_DIV(x->size, CHUNK), drop_chunk, &job);
}
