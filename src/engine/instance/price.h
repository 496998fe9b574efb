// What a batch costs, as its plan tells before anything is allocated or run, and the sizes of batch that
// follow from that on a device's roofline. Nothing here is measured, so a request is sliced alike in every
// run.
#ifndef AB_ENGINE_INSTANCE_PRICE_H
#define AB_ENGINE_INSTANCE_PRICE_H

#include "device/backend.h"

typedef struct ab_price {
    int64_t rows;
    double flops;
    double bytes;        // of activations, and of the ports that have rows
    double port_bytes;   // of those ports alone, and one more for each row, so that it is never 0
    double shared_bytes; // that a batch reads however many rows it has: weights, and inputs without rows
    double reread_bytes; // that it reads again, also however many rows it has
} ab_price;

// Adds the price of a segment to that of the segments before it, whose activations it reuses.
void ab_price_add_segment(ab_price *total, const ab_price *segment);

// Bounds on merging, as the `port_bytes` of a batch. That lets the bounds from one shape serve as a guess for
// another.
typedef struct ab_merge_bounds {
    double most;         // a larger batch is no faster, or is too large to be one slice
    double memory_bound; // a smaller batch takes about as long, since it waits for the shared bytes
} ab_merge_bounds;

ab_merge_bounds ab_merge_bounds_of(const ab_price *price, const ab_driver_info *device);

// How many slices' worth of memory or arithmetic a batch of this price is. Up to 1, it runs as one batch.
double ab_slices_in(const ab_price *price, const ab_driver_info *device);
// How many rows of a larger request should run at a time, given also the price of one of its rows alone.
int64_t ab_rows_in_a_slice(const ab_price *whole, const ab_price *one_row, const ab_driver_info *device);

// Sizes of three significant bits: 1 to 8, 10, 12, 14, 16, 20 and so on. Rounding wastes under a fifth.
int64_t ab_bucket_above(int64_t size);
int64_t ab_bucket_below(int64_t size);

#endif
