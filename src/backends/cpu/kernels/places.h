// What gathers and scatters share: walking one tensor in order, and finding each element's place in another.
#ifndef AB_CPU_PLACES_H
#define AB_CPU_PLACES_H

#include <string.h>

#include "backends/cpu/kernels/strided.h"

enum { AB_MAX_WALKS = 2 + AB_MAX_RANK };

// The walks all have the same dims. The first is the tensor that is taken in order, the second goes along the
// data's axes that follow it, and the rest are indices.
enum { AB_WALK_IN_ORDER, AB_WALK_DATA, AB_WALK_FIRST_INDEX };

typedef struct ab_places {
    ab_layout walks[AB_MAX_WALKS];
    struct {
        int input;
        int64_t dim, stride;
    } indexed[AB_MAX_WALKS]; // the data's axis for each walk of indices
    int walk_count;
    bool has_runs; // no index changes along the last axis
    int64_t element_size, element_count;
    int64_t row_elements, row_count;
    uint32_t fault_tag;
} ab_places;

// `row_axis` is the axis of `in_order` whose position is the row of a fault, or -1.
ab_places ab_places_plan(const ab_step *step, const ab_gather_params *params, const ab_layout *in_order,
                         const ab_layout *data, int row_axis);

// Is given each run of elements, with the offset of its first in both tensors. `found` is false, and the
// fault has been raised, if an index is out of range.
typedef void ab_run_visitor(const ab_call *call, int64_t in_order, int64_t in_data, int64_t count, bool found,
                            void *workspace);

// The offset that is `ahead` elements on from a cursor, along the last axis.
static inline int64_t ab_offset_ahead(const ab_cursor *cursor, int64_t ahead) {
    return cursor->offset + ahead * ab_last_stride(cursor->layout);
}

static inline bool ab_find_place(const ab_call *call, const ab_places *plan, const ab_cursor *cursors,
                                 int64_t ahead, int64_t *offset) {
    *offset = ab_offset_ahead(&cursors[AB_WALK_DATA], ahead);
    for (int i = AB_WALK_FIRST_INDEX; i < plan->walk_count; i++) {
        const void *indices = call->inputs[plan->indexed[i].input];
        int64_t at = ab_offset_ahead(&cursors[i], ahead);
        int64_t index = plan->walks[i].dtype == AB_INT32 ? ((const int32_t *)indices)[at]
                                                         : ((const int64_t *)indices)[at];
        int64_t dim = plan->indexed[i].dim;
        if (index < -dim || index >= dim)
            return false;
        *offset += (index < 0 ? index + dim : index) * plan->indexed[i].stride;
    }
    return true;
}

void ab_places_raise_faults(const ab_call *call, const ab_places *plan, ab_span elements);

// Many runs are a single element, which is not worth a call.
static inline void ab_copy_run(int64_t size, int64_t count, const void *from, int64_t from_stride, void *to,
                               int64_t to_stride) {
    if (count == 1 && size == sizeof(int32_t))
        memcpy(to, from, sizeof(int32_t));
    else if (count == 1 && size == sizeof(int64_t))
        memcpy(to, from, sizeof(int64_t));
    else if (count == 1 && size == 1)
        memcpy(to, from, 1);
    else
        ab_copy_matrix(size, 1, count, from, (ab_matrix_strides){0, from_stride}, to,
                       (ab_matrix_strides){0, to_stride});
}

// Inlined, so that the visitor is too.
AB_INLINE void ab_places_visit(const ab_call *call, const ab_places *plan, ab_span all, ab_run_visitor *visit,
                               void *workspace) {
    ab_cursor cursors[AB_MAX_WALKS];
    ab_cursor_seek(&cursors[AB_WALK_IN_ORDER], &plan->walks[AB_WALK_IN_ORDER], all.first);
    ab_cursor_seek(&cursors[AB_WALK_DATA], &plan->walks[AB_WALK_DATA], all.first);
    for (int i = AB_WALK_FIRST_INDEX; i < plan->walk_count; i++)
        ab_cursor_seek(&cursors[i], &plan->walks[i], all.first);
    for (int64_t at = all.first, end = at + all.count, line; at < end; at += line) {
        line = ab_min(ab_cursor_run(&cursors[AB_WALK_DATA]), end - at);
        for (int64_t ahead = 0, run = plan->has_runs ? line : 1, offset; ahead < line; ahead += run) {
            bool found = ab_find_place(call, plan, cursors, ahead, &offset);
            if (!found)
                ab_places_raise_faults(call, plan, (ab_span){at + ahead, run});
            visit(call, ab_offset_ahead(&cursors[AB_WALK_IN_ORDER], ahead), offset, run, found, workspace);
        }
        for (int i = 0; i < plan->walk_count; i++)
            ab_cursor_advance(&cursors[i], line);
    }
}

#endif
