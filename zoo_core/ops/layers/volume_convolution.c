// Makes a convolution of volumes (N, C, D, H, W) one of images: each slice of the result is an image, whose channels
// are the slices of x that its window covers.
#include "nchw.h"

// Along the depth. A padding of -1 is half of what the windows need beyond x.
typedef struct {
    int32_t taps, stride, dilation, padding;
} Depth;

typedef struct {
    Floats volumes, images;  // or their gradients; the images are (N slices, C taps, H, W)
    Depth depth;
    bool to_volumes;
} Job;

static void move_span(const Job *job, long span) {
    const Depth d = job->depth;
    long channels = job->volumes->shape[1], size = job->volumes->shape[2], area = area_of(job->images);
    long slices = job->images->shape[0] / job->volumes->shape[0];
    long beyond = (slices - 1) * d.stride + (d.taps - 1) * d.dilation + 1 - size;
    long padding = d.padding < 0 ? MAX(beyond, 0) / 2 : d.padding;
    EACH_ROW(row, span, job->volumes->shape[0] * channels, size * area) {
        float *volume = job->volumes->values + row * size * area;
        if (job->to_volumes) fill(volume, size * area, 0);
        for (long slice = 0; slice < slices; slice++)
            for (long tap = 0; tap < d.taps; tap++) {
                long image = row / channels * slices + slice, at = slice * d.stride + tap * d.dilation - padding;
                float *plane = job->images->values + ((image * channels + row % channels) * d.taps + tap) * area;
                bool inside = at >= 0 && at < size;
                if (job->to_volumes && inside)
                    EACH_VECTOR(i, n, area) add_to(volume + at * area + i, n, load(plane + i, n));
                else if (inside) memcpy(plane, volume + at * area, sizeof(float) * area);
                else if (!job->to_volumes) fill(plane, area, 0);
            }
    }
}

static void move(Floats volumes, Floats images, Depth depth, bool to_volumes) {
    Job job = {volumes, images, depth, to_volumes};
    parallel(spans(volumes->shape[0] * volumes->shape[1], area_of(volumes)), move_span, &job);
}

KERNEL(unfold_depth, Floats x, Ints depth, Floats images) { move(x, images, *(const Depth *)depth->values, false); }

KERNEL(unfold_depth_back, Floats x, Ints depth, Floats dimages, Floats dx) {
    move(dx, dimages, *(const Depth *)depth->values, true);
}

// The images (N slices, C, H, W) become volumes again.
KERNEL(stack_slices, Floats images, Floats y) { move(y, images, (Depth){1, 1, 1, 0}, true); }

KERNEL(stack_slices_back, Floats images, Floats dy, Floats dimages) { move(dy, dimages, (Depth){1, 1, 1, 0}, false); }
