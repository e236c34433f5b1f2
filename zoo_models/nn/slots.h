// Attention over a key-value cache. Shapes: N hypotheses, queries (1, N, H, D), and a cache (slots, 2, G, D) that holds
// a key and a value in each slot. `slots`, (N, K), lists those that each hypothesis sees, and is filled up with 0.
// `bias`, (H, M) or (1, M), is added by the place in that list, and its last column serves all later places.
//
// A lone token and a token in a slice of a prompt are computed by different code, with each sum in the same order. So
// they get the same bits, and no answer depends on how its prompt was divided.
#pragma once
#include "kernel.h"

typedef struct {
    int32_t first, rows;
    bool is_slice;  // each row sees its own token and then all that the row before sees
} Rows;

typedef struct {
    Floats queries, cache;
    Ints slots;
    Floats bias, scale, mixed;
    Rows *pieces;
    long parts;  // a task has one piece of the rows, and one part of the heads of keys
} Attention;

#define SLICE_HEADS 96  // a slice has about this many rows times heads for each head of keys

long slots_seen(Ints slots, long row);
// Turns a head's products into shares that are yet to be multiplied by the result.
float weigh(const Attention *job, long head, float *scores, long count);
void attend_slice(const Attention *job, Rows slice, long group);
