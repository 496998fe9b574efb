#include "engine/instance/price.h"

#include "base/checked.h"

// How many times longer a batch's arithmetic should take than what the batch pays regardless of its rows.
// Merging stops at the first. Slicing only adds cost, so it asks for the second, at which that cost is 3%.
enum { AMORTIZED_MERGE = 8, AMORTIZED_SLICE = 32 };

void ab_price_add_segment(ab_price *total, const ab_price *segment) {
    total->rows = segment->rows;
    total->flops += segment->flops;
    total->shared_bytes += segment->shared_bytes;
    total->reread_bytes += segment->reread_bytes;
    total->bytes = ab_max_real(total->bytes, segment->bytes);
    total->port_bytes = ab_max_real(total->port_bytes, segment->port_bytes);
}

// The arithmetic that takes as long as reading the shared bytes does.
static double ridge_flops(const ab_price *price, const ab_driver_info *device) {
    return device->ridge * price->shared_bytes;
}

static double slice_bytes(const ab_price *price, const ab_driver_info *device) {
    return ab_max_real((double)device->slice_bytes, price->shared_bytes);
}

static double slice_flops(const ab_price *price, const ab_driver_info *device) {
    return ab_max_real(device->slice_flops, AMORTIZED_SLICE * ridge_flops(price, device));
}

double ab_slices_in(const ab_price *price, const ab_driver_info *device) {
    return ab_max_real(ab_max_real(price->bytes, 1) / slice_bytes(price, device),
                       price->flops / slice_flops(price, device));
}

// A GPU keeps a recurrent layer's weights in its registers, and so does not read them again.
ab_merge_bounds ab_merge_bounds_of(const ab_price *price, const ab_driver_info *device) {
    double reread_flops = device->computes_on_caller ? device->ridge * price->reread_bytes : 0;
    double to_ridge = (ridge_flops(price, device) + reread_flops) / ab_max_real(price->flops, 1);
    double in_cache = (double)device->batch_bytes / ab_max_real(price->bytes, 1);
    double most =
        ab_min_real(ab_max_real(in_cache, AMORTIZED_MERGE * to_ridge), 1 / ab_slices_in(price, device));
    return (ab_merge_bounds){most * price->port_bytes, to_ridge * price->port_bytes};
}

// The two prices give a line, whose intercept is what every slice would pay again, such as for a mask that
// all rows share.
int64_t ab_rows_in_a_slice(const ab_price *whole, const ab_price *one_row, const ab_driver_info *device) {
    double more_rows = ab_max_real((double)(whole->rows - 1), 1);
    double row_bytes = ab_max_real((whole->bytes - one_row->bytes) / more_rows, 1);
    double row_flops = ab_max_real((whole->flops - one_row->flops) / more_rows, 1);
    double fixed_bytes = one_row->bytes - row_bytes, fixed_flops = one_row->flops - row_flops;
    double most = ab_min_real(ab_max_real(slice_bytes(whole, device), fixed_bytes) / row_bytes,
                              slice_flops(whole, device) / row_flops);
    double rows = ab_max_real(ab_max_real(most, AMORTIZED_SLICE * fixed_flops / row_flops), 1);
    return rows < (double)whole->rows ? ab_bucket_below((int64_t)rows) : whole->rows;
}

static int64_t bucket_unit(int64_t size) {
    int64_t unit = 1;
    while (size > 8 * unit)
        unit *= 2;
    return unit;
}

int64_t ab_bucket_above(int64_t size) {
    return ab_round_up(size, bucket_unit(size));
}

int64_t ab_bucket_below(int64_t size) {
    return size - size % bucket_unit(size);
}
