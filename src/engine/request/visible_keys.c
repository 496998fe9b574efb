#include "engine/request/visible_keys.h"

#include <math.h>

#include "base/checked.h"

// This admits float16's lowest number, -65504. It leaves -10000, which a score might make up for.
static const float hiding = 60000;

static ab_visible_keys trim(const float *row, int64_t keys, float best) {
    int64_t first = 0, end = keys;
    while (first < end && best - row[first] >= hiding)
        first++;
    while (first < end && best - row[end - 1] >= hiding)
        end--;
    int32_t has_addends = false;
    for (int64_t key = first; key < end; key++)
        has_addends |= row[key] != 0;
    return (ab_visible_keys){(int32_t)first, (int32_t)end, has_addends};
}

// Most rows have a best of 0, which is tried first. A NaN or an infinity as the best hides nothing.
static ab_visible_keys visible_in_row(const float *row, int64_t keys) {
    ab_visible_keys visible = trim(row, keys, 0);
    if (visible.first < visible.end && !visible.has_addends)
        return visible;
    float best = -INFINITY;
    for (int64_t key = 0; key < keys; key++)
        best = row[key] > best ? row[key] : best;
    return trim(row, keys, isfinite(best) ? best : NAN);
}

ab_visible_keys ab_find_visible_keys(const ab_mask_rows *rows) {
    ab_visible_keys all = visible_in_row(rows->first, rows->keys);
    for (int64_t head = 1; head < rows->heads; head++) {
        ab_visible_keys own = visible_in_row(rows->first + head * rows->head_stride, rows->keys);
        all = (ab_visible_keys){(int32_t)ab_min(all.first, own.first), (int32_t)ab_max(all.end, own.end),
                                all.has_addends || own.has_addends || own.first != all.first ||
                                    own.end != all.end};
    }
    return all;
}
