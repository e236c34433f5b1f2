// Resizes feature maps (N, C, H, W) to the size of y. Places are worked out in float32 and in MindSpore's order of
// operations, since another rounding would take another pixel.
#include "nchw.h"

typedef struct {
    int32_t bilinear, corners, centres;
} Settings;

// A line or a column of y lies between two of x, `share` of the way from the first.
typedef struct {
    int32_t first, second;
    float share;
} Source;

typedef struct {
    Floats x, y;  // or their gradients
    bool bilinear, back;
    Source *lines, *columns;
} Job;

static void find_sources(Settings settings, long size, long count, Source *sources) {
    float step = settings.corners && count > 1 ? (size - 1) / (float)(count - 1) : size / (float)count;
    for (long at = 0; at < count; at++) {
        volatile float scaled = (at + (settings.centres ? .5f : 0)) * step;  // rounded before anything is added
        float place = settings.bilinear && settings.centres ? scaled - .5f : scaled;
        long first = !settings.bilinear && settings.corners ? roundf(place) : floorf(place);
        long second = settings.bilinear ? ceilf(place) : first;
        sources[at] = (Source){MIN(MAX(first, 0), size - 1), MIN(MAX(second, 0), size - 1), place - first};
    }
}

static void resize_line(const Job *job, const float *x, float *y) {
    const Source *from = job->columns;
    for (long j = 0; j < job->y->width; j++, from++)
        y[j] = job->bilinear ? x[from->first] + (x[from->second] - x[from->first]) * from->share : x[from->first];
}

static void resize_line_back(const Job *job, float *dx, const float *dy) {
    const Source *from = job->columns;
    fill(dx, job->x->width, 0);
    for (long j = 0; j < job->y->width; j++, from++)
        if (job->bilinear) dx[from->first] += dy[j] * (1 - from->share), dx[from->second] += dy[j] * from->share;
        else dx[from->first] += dy[j];
}

// Columns are resized once for each line of x. The lines of y are then mixed from those, a vector at a time.
static void resize_span(const Job *job, long span) {
    long height = height_of(job->x), width = job->x->width, down = height_of(job->y), across = job->y->width;
    float *wide = thread_scratch(height * across);
    if (!wide) return;
    EACH_ROW(plane, span, job->x->rows / height, down * across) {
        float *x = job->x->values + plane * height * width, *y = job->y->values + plane * down * across;
        if (job->back) fill(wide, height * across, 0);
        for (long i = 0; !job->back && i < height; i++) resize_line(job, x + i * width, wide + i * across);
        for (long i = 0; i < down; i++, y += across) {
            float *top = wide + job->lines[i].first * across, *bottom = wide + job->lines[i].second * across;
            float share = job->lines[i].share;
            EACH_VECTOR(at, n, across) {
                Vec from = load((job->back ? y : top) + at, n);
                if (!job->back) store(y + at, n, job->bilinear ? from + (load(bottom + at, n) - from) * share : from);
                else if (!job->bilinear) add_to(top + at, n, from);
                else add_to(top + at, n, from * (1 - share)), add_to(bottom + at, n, from * share);
            }
        }
        for (long i = 0; job->back && i < height; i++) resize_line_back(job, x + i * width, wide + i * across);
    }
}

static void resize_planes(Floats x, Ints given, Floats y, bool back) {
    Settings settings = *(const Settings *)given->values;
    Source *sources = (Source *)shared_scratch(sizeof(Source) / sizeof(float) * (height_of(y) + y->width));
    if (!sources) return;
    Job job = {x, y, settings.bilinear, back, sources, sources + height_of(y)};
    find_sources(settings, height_of(x), height_of(y), job.lines);
    find_sources(settings, x->width, y->width, job.columns);
    parallel(spans(x->rows / height_of(x), area_of(y)), resize_span, &job);
}

KERNEL(resize, Floats x, Ints settings, Floats y) { resize_planes(x, settings, y, false); }

KERNEL(resize_back, Floats x, Ints settings, Floats dy, Floats dx) { resize_planes(dx, settings, dy, true); }
