// The largest response of each filter over the windows of each word.
//
// `responses` (K, characters, F) holds what each character adds at each of a window's K places, so a window's response
// is a sum of K rows. `words` is (U, C).
#include "kernel.h"

typedef struct {
    Floats responses;
    Ints words;
    Floats where, largest, dlargest, dresponses;
} Job;

static void forward_span(const Job *job, long span) {
    long window = job->responses->shape[0], characters = job->responses->shape[1], filters = job->responses->shape[2],
         words = job->words->shape[0], slots = job->words->shape[1];
    const float *responses = job->responses->values;
    EACH_ROW(word, span, words, filters * slots) {
        const int32_t *spelling = job->words->values + word * slots;
        long end = slots;  // the windows of nothing but padding are all alike
        while (end > window && !memcmp(spelling + end - 1 - window, spelling + end - window, 4 * window)) end--;
        EACH_VECTOR(at, n, filters) {
            Vec largest = splat(-INFINITY), where = {0};
            for (long start = 0; start + window <= end; start++) {
                Vec sum = {0};
                for (long k = 0; k < window; k++)
                    sum += load(responses + (k * characters + spelling[start + k]) * filters + at, n);
                Bits better = (sum > largest) | (sum != sum);
                largest = pick(better, sum, largest), where = pick(better, splat(start), where);
            }
            store(job->largest->values + word * filters + at, n, largest);
            if (job->where) store(job->where->values + word * filters + at, n, where);
        }
    }
}

static void forward(Floats responses, Ints words, Floats largest, Floats where) {
    Job job = {responses, words, where, largest};
    int32_t last_of_window = responses->shape[0] - 1;
    if (are_below(&last_of_window, 1, words->width) && are_below(words->values, words->size, responses->shape[1]))
        parallel(spans(words->rows, responses->width * words->width), forward_span, &job);
}

KERNEL(largest_response, Floats responses, Ints words, Floats largest, Floats where) {
    forward(responses, words, largest, where);
}

KERNEL(largest_response_alone, Floats responses, Ints words, Floats largest) {
    forward(responses, words, largest, NULL);
}

static void back_place(const Job *job, long k) {
    long characters = job->responses->shape[1], filters = job->responses->shape[2], words = job->words->shape[0],
         slots = job->words->shape[1];
    float *dresponses = job->dresponses->values + k * characters * filters;
    memset(dresponses, 0, sizeof(float) * characters * filters);
    for (long word = 0; word < words; word++) {
        const int32_t *spelling = job->words->values + word * slots + k;
        const float *where = job->where->values + word * filters, *dlargest = job->dlargest->values + word * filters;
        for (long f = 0; f < filters; f++) dresponses[spelling[(long)where[f]] * filters + f] += dlargest[f];
    }
}

KERNEL(largest_response_back, Floats responses, Ints words, Floats where, Floats dlargest, Floats dresponses) {
    Job job = {responses, words, where, NULL, dlargest, dresponses};
    parallel(responses->shape[0], back_place, &job);
}
