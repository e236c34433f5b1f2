// Makes many calls of kernels in one call from Python.
#include "kernel.h"

typedef struct {
    int (*kernel)(int, void **, int *, int64_t **, void *, void *, void *);
    int64_t count;
    void **values;
    int *ranks;
    int64_t **shapes;
} Call;

// Returns 0, or why a kernel failed, with its place in `failed`.
int run_calls(const Call *calls, int count, int *failed) {
    for (int at = 0; at < count; at++) {
        int why =
            calls[at].kernel(calls[at].count, calls[at].values, calls[at].ranks, calls[at].shapes, NULL, NULL, NULL);
        if (why) return *failed = at, why;
    }
    return 0;
}
