// The largest response of each filter over the windows of each word.
//
// `responses` (K, characters, F) holds what each character adds at each of a window's K places, so a window's response
// is a sum of K rows. `words` is (U, C).
#include "kernel.h"

static void forward_span(const Call *call, long span) {
    long window = AXIS(0, 0), characters = AXIS(0, 1), filters = AXIS(0, 2), words = AXIS(1, 0), slots = AXIS(1, 1);
    const float *responses = FLOATS(0);
    EACH_ROW(word, span, words, filters * slots) {
        const int32_t *spelling = INTS(1) + word * slots;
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
            store(FLOATS(2) + word * filters + at, n, largest), store(FLOATS(3) + word * filters + at, n, where);
        }
    }
}

// responses, words -> largest, where
KERNEL(largest_response) {
    int32_t last_of_window = AXIS(0, 0) - 1;
    if (are_below(&last_of_window, 1, AXIS(1, 1)) && are_below(INTS(1), size_of(call, 1), AXIS(0, 1)))
        parallel(spans(AXIS(1, 0), AXIS(0, 2) * AXIS(1, 1)), forward_span, call);
}

static void back_place(const Call *call, long k) {
    long characters = AXIS(0, 1), filters = AXIS(0, 2), words = AXIS(1, 0), slots = AXIS(1, 1);
    float *dresponses = FLOATS(4) + k * characters * filters;
    memset(dresponses, 0, sizeof(float) * characters * filters);
    for (long word = 0; word < words; word++) {
        const int32_t *spelling = INTS(1) + word * slots + k;
        const float *where = FLOATS(2) + word * filters, *dlargest = FLOATS(3) + word * filters;
        for (long f = 0; f < filters; f++) dresponses[spelling[(long)where[f]] * filters + f] += dlargest[f];
    }
}

// responses, words, where, dlargest -> dresponses
KERNEL(largest_response_back) { parallel(AXIS(0, 0), back_place, call); }
