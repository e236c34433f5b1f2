// Any convolution of feature maps x (N, inputs, H, W) with a weight (outputs, inputs / groups, KH, KW).
//
// In general a task lays the windows of some output pixels out as the columns of a matrix, and multiplies the weight by
// that. Winograd's method and the kernel for single planes take the cases that they are faster at.
#include "convolution.h"

#define COLUMNS 768  // at a time

typedef struct {
    Pass pass;
    Window window;
    Floats x, weight, y;
    long groups, inputs, outputs, depth;  // the last three for one group
    long area, images, pixels, pieces;    // a block has `images` whole maps of y, or one of `pieces` parts of a map
    long blocks, tasks;
    float *partial;  // a gradient of the weight for each task
} Job;

typedef struct {
    long image, images, pixel, pixels;
} Block;

// One line of a block's windows from x; or, for the gradient of x, added back into it.
static void lay_out_line(const Job *job, float *planes, long line, long first, long count, float *to, long to_row) {
    const Window w = job->window;
    long height = job->x->shape[2], width = job->x->shape[3], step = w.stride_across;
    for (long down = 0; down < w.height; down++)
        for (long across = 0; across < w.width; across++) {
            long i = line * w.stride_down + down * w.dilation_down - w.top;
            long j = first * step + across * w.dilation_across - w.left;
            long low = MIN(j < 0 ? CEIL_DIV(-j, step) : 0, count);
            long high = i < 0 || i >= height || j >= width ? low : MAX(low, MIN(CEIL_DIV(width - j, step), count));
            for (long channel = 0; channel < job->inputs; channel++) {
                float *tap = to + ((channel * w.height + down) * w.width + across) * to_row;
                float *x = planes + (channel * height + i) * width + j;
                if (job->pass == TO_INPUT) {
                    if (step == 1)
                        EACH_VECTOR(at, n, high - low) add_to(x + low + at, n, load(tap + low + at, n));
                    else
                        for (long at = low; at < high; at++) x[at * step] += tap[at];
                    continue;
                }
                EACH_VECTOR(at, n, low) store(tap + at, n, splat(0));
                if (step == 1)
                    EACH_VECTOR(at, n, high - low) store(tap + low + at, n, load(x + low + at, n));
                else
                    for (long at = low; at < high; at++) tap[at] = x[at * step];
                EACH_VECTOR(at, n, count - high) store(tap + high + at, n, splat(0));
            }
        }
}

static bool is_pointwise(const Job *job) {
    const Window w = job->window;
    bool same_size = job->x->shape[2] == job->y->shape[2] && job->x->shape[3] == job->y->shape[3];
    return same_size && w.height * w.width * w.stride_down * w.stride_across == 1;
}

// Between the planes of several images and one matrix with a row for each channel.
static void join_images(const Job *job, Block b, Floats tensor, long first, long channels, float *joined, bool back) {
    for (long image = 0; image < b.images; image++)
        for (long channel = 0; channel < channels; channel++) {
            float *plane = tensor->values + ((b.image + image) * tensor->shape[1] + first + channel) * job->area;
            float *row = joined + (channel * b.images + image) * job->area;
            EACH_VECTOR(at, n, job->area) store((back ? plane : row) + at, n, load((back ? row : plane) + at, n));
        }
}

static void lay_out(const Job *job, Block b, long group, float *windows) {
    if (is_pointwise(job)) {
        join_images(job, b, job->x, group * job->inputs, job->inputs, windows, job->pass == TO_INPUT);
        return;
    }
    long width = job->y->shape[3], plane = job->x->shape[2] * job->x->shape[3];
    for (long image = 0; image < b.images; image++) {
        float *planes = job->x->values + ((b.image + image) * job->groups + group) * job->inputs * plane;
        if (job->pass == TO_INPUT && b.pixel == 0) memset(planes, 0, sizeof(float) * job->inputs * plane);
        for (long done = 0, count; done < b.pixels; done += count) {
            long line = (b.pixel + done) / width, first = (b.pixel + done) % width;
            count = MIN(width - first, b.pixels - done);
            lay_out_line(job, planes, line, first, count, windows + image * b.pixels + done, b.images * b.pixels);
        }
    }
}

static void convolve_block(const Job *job, Block b, long group, float *dweight, bool adds) {
    long columns = b.images * b.pixels, depth = job->depth, outputs = job->outputs, x_row = columns, y_row = columns;
    float *windows = thread_scratch((depth + outputs) * columns), *y = windows + depth * columns;
    if (!windows) return;
    bool y_in_place = b.images == 1, x_in_place = y_in_place && is_pointwise(job);
    long place = (b.image * job->groups + group) * job->area;
    if (y_in_place) y = job->y->values + place * outputs + b.pixel, y_row = job->area;
    if (x_in_place) windows = job->x->values + place * depth + b.pixel, x_row = job->area;
    if (!x_in_place && job->pass != TO_INPUT) lay_out(job, b, group, windows);
    if (!y_in_place && job->pass != FORWARD) join_images(job, b, job->y, group * outputs, outputs, y, false);

    float *weight = (job->pass == TO_WEIGHT ? dweight : job->weight->values) + group * outputs * depth;
    (job->tasks == 1 ? multiply_in_parallel : multiply)(
        job->pass == FORWARD ? (Product){outputs, columns, depth, plain(weight, depth), plain(windows, x_row), y, y_row}
        : job->pass == TO_INPUT
            ? (Product){depth, columns, outputs, transposed(weight, depth), plain(y, y_row), windows, x_row}
            : (Product){outputs, depth, columns, plain(y, y_row), transposed(windows, x_row), weight, depth,
                        .add = adds});

    if (!x_in_place && job->pass == TO_INPUT) lay_out(job, b, group, windows);
    if (!y_in_place && job->pass == FORWARD) join_images(job, b, job->y, group * outputs, outputs, y, true);
}

static void convolve_blocks(const Job *job, long task) {
    long first = job->blocks * task / job->tasks, end = job->blocks * (task + 1) / job->tasks;
    float *dweight = job->pass == TO_WEIGHT ? job->partial + task * job->weight->size : NULL;
    for (long number = first; number < end; number++) {
        Block b = {number / job->pieces * job->images, 0, number % job->pieces * job->pixels};
        b.images = MIN(job->images, job->x->shape[0] - b.image), b.pixels = MIN(job->pixels, job->area - b.pixel);
        for (long group = 0; group < job->groups; group++) convolve_block(job, b, group, dweight, number > first);
    }
}

static void convolve_by_columns(Pass pass, Window window, Floats x, Floats weight, Floats y) {
    long images = x->shape[0], groups = x->shape[1] / weight->shape[1], area = y->shape[2] * y->shape[3];
    long depth = weight->size / weight->shape[0], threads = thread_count();
    Job job = {pass, window, x, weight, y, groups, weight->shape[1], y->shape[1] / groups, depth, area};
    job.images = MAX(1, MIN((COLUMNS + area / 2) / area, images / threads));
    job.pixels = area <= 2 * COLUMNS ? area : COLUMNS;
    job.pieces = CEIL_DIV(area, job.pixels);
    job.tasks = job.blocks = CEIL_DIV(images, job.images) * job.pieces;
    if (pass == TO_INPUT) job.tasks = job.blocks / job.pieces;  // windows overlap, so one task adds all of an image's
    if (pass == TO_WEIGHT) {
        job.tasks = MIN(job.blocks, weight->size < 1 << 18 ? 4 * threads : threads);
        if (!(job.partial = shared_scratch(job.tasks * weight->size))) return;
    }
    parallel(job.tasks, convolve_blocks, &job);
    if (pass == TO_WEIGHT) sum_rows(job.partial, job.tasks, weight->size, weight->values);
}

static void convolve(Pass pass, Floats x, Floats weight, Ints window, Floats y) {
    static const Window same_three = {3, 3, 1, 1, 1, 1, 1, 1};
    const Window *w = (const Window *)window->values;
    long inputs = x->shape[1], height = x->shape[2], width = x->shape[3], outputs = y->shape[1];
    bool three = !memcmp(w, &same_three, sizeof *w) && y->shape[2] == height && y->shape[3] == width;
    if (weight->shape[1] == 1 && inputs == outputs) convolve_each_plane(pass, *w, x, weight, y);
    else if (three && weight->shape[1] == inputs && MIN(inputs, outputs) >= 16)
        convolve_winograd((Convolution){pass, x->shape[0], height, width, inputs, height, width, outputs, 3, 1,
                                        x->values, weight->values, y->values, .nchw = true});
    else convolve_by_columns(pass, *w, x, weight, y);
}

typedef struct {
    Floats y, bias;
} Bias;

static void add_bias(const Bias *job, long span) {
    long channels = job->bias->size, planes = job->y->shape[0] * channels, area = job->y->size / planes;
    EACH_ROW(plane, span, planes, area) {
        Vec bias = splat(job->bias->values[plane % channels]);
        EACH_VECTOR(at, n, area) add_to(job->y->values + plane * area + at, n, bias);
    }
}

static void sum_planes(const Bias *job, long span) {
    long channels = job->bias->size, images = job->y->shape[0], area = job->y->size / images / channels;
    EACH_ROW(channel, span, channels, images * area) {
        double total = 0;
        for (long image = 0; image < images; image++) {
            Vec sum = {0};
            EACH_VECTOR(at, n, area) sum += load(job->y->values + (image * channels + channel) * area + at, n);
            total += sum_of(sum);
        }
        job->bias->values[channel] = total;
    }
}

KERNEL(nchw_convolution, Floats x, Floats weight, Ints window, Floats y) { convolve(FORWARD, x, weight, window, y); }

KERNEL(nchw_convolution_with_bias, Floats x, Floats weight, Ints window, Floats bias, Floats y) {
    convolve(FORWARD, x, weight, window, y);
    parallel(spans(y->shape[0] * bias->size, y->shape[2] * y->shape[3]), add_bias, (&(Bias){y, bias}));
}

KERNEL(nchw_convolution_to_input, Floats x, Floats weight, Ints window, Floats dy, Floats dx) {
    convolve(TO_INPUT, dx, weight, window, dy);
}

KERNEL(nchw_convolution_to_weight, Floats x, Floats weight, Ints window, Floats dy, Floats dweight) {
    convolve(TO_WEIGHT, x, dweight, window, dy);
}

KERNEL(nchw_convolution_to_bias, Floats dy, Floats dbias) {
    parallel(spans(dbias->size, dy->size / dbias->size), sum_planes, (&(Bias){dy, dbias}));
}
