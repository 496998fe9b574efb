#include "primitives/layout.h"

#include "base/checked.h"

ab_layout ab_layout_dense(ab_dtype dtype, int rank, const int64_t *dims) {
    ab_layout layout = {.dtype = dtype, .rank = rank};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        layout.dims[axis] = dims[axis];
        layout.strides[axis] = stride;
        stride *= ab_max(dims[axis], 1);
    }
    return layout;
}

bool ab_layout_is_dense(const ab_layout *layout) {
    int64_t stride = 1;
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        if (layout->dims[axis] != 1 && layout->strides[axis] != stride)
            return ab_layout_elements(layout) == 0;
        stride *= layout->dims[axis];
    }
    return true;
}

bool ab_layout_has_dense_rows(const ab_layout *layout) {
    int last = layout->rank - 1;
    return last < 0 || layout->dims[last] <= 1 || layout->strides[last] == 1;
}

int64_t ab_layout_elements(const ab_layout *layout) {
    int64_t elements = 1;
    for (int axis = 0; axis < layout->rank; axis++)
        elements *= layout->dims[axis];
    return elements;
}

ab_layout ab_layout_some_axes(const ab_layout *layout, int first, int count) {
    ab_layout part = {.dtype = layout->dtype, .rank = count ? count : 1, .dims = {1}};
    for (int axis = 0; axis < count; axis++) {
        part.dims[axis] = layout->dims[first + axis];
        part.strides[axis] = layout->strides[first + axis];
    }
    return part;
}

// Once `from` is coalesced, each of its axes is a run that cannot be joined to the next. So the new axes must
// divide those runs, and never straddle two.
bool ab_layout_reshape(const ab_layout *from, int rank, const int64_t *dims, ab_layout *to) {
    ab_layout runs = *from, result = ab_layout_dense(from->dtype, rank, dims);
    if (ab_layout_elements(&result) != ab_layout_elements(from))
        return false;
    if (!ab_layout_is_dense(from)) {
        ab_layouts_coalesce(&runs, 1);
        for (int axis = rank - 1, run = runs.rank - 1; axis >= 0; axis--) {
            if (runs.dims[run] == 1 && run > 0)
                run--;
            if (runs.dims[run] % dims[axis] != 0)
                return false;
            result.strides[axis] = runs.strides[run];
            runs.strides[run] *= dims[axis];
            runs.dims[run] /= dims[axis];
        }
    }
    *to = result;
    return true;
}

static bool all_walk_as_one(const ab_layout *layouts, int count, int outer, int inner) {
    for (int i = 0; i < count; i++)
        if (layouts[i].strides[outer] != layouts[i].strides[inner] * layouts[i].dims[inner])
            return false;
    return true;
}

void ab_layouts_coalesce(ab_layout *layouts, int count) {
    int rank = 0;
    for (int axis = 0; axis < layouts->rank; axis++) {
        int64_t size = layouts->dims[axis];
        if (size == 1)
            continue;
        if (rank > 0 && all_walk_as_one(layouts, count, rank - 1, axis))
            size *= layouts->dims[--rank];
        for (int i = 0; i < count; i++) {
            layouts[i].dims[rank] = size;
            layouts[i].strides[rank] = layouts[i].strides[axis];
        }
        rank++;
    }
    for (int i = 0; i < count; i++) {
        layouts[i].rank = rank > 0 ? rank : 1;
        if (rank == 0)
            layouts[i].dims[0] = layouts[i].strides[0] = 1;
    }
}

int64_t ab_layout_offset(const ab_layout *layout, int rank, int64_t index) {
    int64_t offset = 0;
    for (int axis = rank - 1; axis >= 0 && index > 0; axis--) {
        offset += index % layout->dims[axis] * layout->strides[axis];
        index /= layout->dims[axis];
    }
    return offset;
}
