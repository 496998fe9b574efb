// Kernel selection for copy, gather and row padding.
#include <inttypes.h>

#include "backends/cuda/select/selector.h"
#include "backends/gpu/moves.h"

enum {
    TILE_SHIFT = 11,
    SHORTEST_SIDE_SHIFT = 3, // so that the other side is no longer than the block
    FEWEST_TILES = 64,       // a smaller copy is quicker with a thread for each unit
};
_Static_assert(1 << TILE_SHIFT == AB_COPY_TILE, "the sides make a tile");

// The axis with the least stride that is not 0, apart from `excepted`. It is -1 if there is none.
static int innermost_axis(const ab_layout *layout, int excepted) {
    int nearest = -1;
    for (int axis = 0; axis < layout->rank; axis++)
        if (axis != excepted && layout->dims[axis] > 1 && layout->strides[axis] != 0 &&
            (nearest < 0 || imaxabs(layout->strides[axis]) < imaxabs(layout->strides[nearest])))
            nearest = axis;
    return nearest;
}

static int64_t count_tiles(const ab_tile_side *sides, int first_shift) {
    return ab_ceil_div(sides[0].size, 1 << first_shift) *
           ab_ceil_div(sides[1].size, 1 << (TILE_SHIFT - first_shift));
}

// Takes the shape of tile that needs the fewest, and a nearly square one unless another saves an eighth.
static void shape_tiles(ab_tile_side *sides) {
    const int square = (TILE_SHIFT + 1) / 2;
    int best = square;
    for (int shift = SHORTEST_SIDE_SHIFT; shift <= TILE_SHIFT - SHORTEST_SIDE_SHIFT; shift++)
        if (count_tiles(sides, shift) < ab_min(count_tiles(sides, best), count_tiles(sides, square) * 7 / 8))
            best = shift;
    for (int i = 0; i < 2; i++) {
        sides[i].shift = i == 0 ? best : TILE_SHIFT - best;
        sides[i].tiles = ab_cuda_divisor(ab_min(ab_ceil_div(sides[i].size, 1 << sides[i].shift), INT32_MAX));
    }
}

// Returns false if tiles do not suit the copy. `moves->from` may be shorter than `moves->to` along the
// destination's innermost axis, and zeros then follow.
static bool tiled_call(const ab_step *step, const ab_copy_moves *moves, ab_cuda_call *call) {
    const int written = innermost_axis(&moves->to, -1), read = innermost_axis(&moves->from, -1);
    const int axes[] = {read, read == written ? innermost_axis(&moves->to, read) : written};
    const int64_t full_tiles = ab_layout_elements(&moves->to) / AB_COPY_TILE;
    if (moves->unit_bytes > 4 || axes[0] < 0 || axes[1] < 0 || full_tiles < FEWEST_TILES)
        return false;
    ab_tile_copy_args args = {.turns = read != written,
                              .unit_bytes = moves->unit_bytes,
                              .from = ab_cuda_strides(&moves->from),
                              .to = ab_cuda_strides(&moves->to)};
    ab_layout others = moves->to;
    for (int i = 0; i < 2; i++) {
        args.sides[i] = (ab_tile_side){moves->to.dims[axes[i]], moves->from.dims[axes[i]],
                                       args.from.along[axes[i]], .to = args.to.along[axes[i]]};
        others.dims[axes[i]] = 1;
    }
    shape_tiles(args.sides);
    args.others = ab_cuda_axes(&others, others.rank);
    const int64_t tiles = count_tiles(args.sides, args.sides[0].shift) * ab_layout_elements(&others);
    *call = ab_cuda_call_of(step, AB_KERNEL_copy_tiles, tiles * AB_COPY_TILE_THREADS, AB_COPY_TILE_THREADS);
    call->shared_bytes = args.turns ? sizeof(uint32_t) * (AB_COPY_TILE + AB_COPY_TILE_THREADS) : 0;
    call->args.tile_copy = args;
    return tiles <= 4 * full_tiles;
}

ab_status ab_cuda_select_copy(ab_cuda_selector *selector, const ab_step *step) {
    ab_copy_moves moves = ab_moves_of_copy(step);
    ab_cuda_call call;
    if (tiled_call(step, &moves, &call))
        return ab_cuda_add_call(selector, &call);
    int64_t units = ab_layout_elements(&moves.from);
    call = ab_cuda_call_of(step, AB_KERNEL_copy, units, AB_CUDA_BLOCK);
    call.args.copy = (ab_copy_args){units, moves.unit_bytes, ab_cuda_axes(&moves.from, moves.from.rank),
                                    ab_cuda_strides(&moves.from), ab_cuda_strides(&moves.to)};
    return ab_cuda_add_call(selector, &call);
}

ab_status ab_cuda_select_gather(ab_cuda_selector *selector, const ab_step *step) {
    ab_gather_moves moves = ab_moves_of_gather(step);
    ab_gather_args args = {.units = ab_layout_elements(&moves.followed),
                           .unit_bytes = moves.unit_bytes,
                           .index_count = moves.index_count,
                           .fault_axis = step->fault.row_axis,
                           .fault_tag = step->fault.tag,
                           .axes = ab_cuda_axes(&moves.followed, moves.followed.rank),
                           .data = ab_cuda_strides(&moves.followed)};
    for (int i = 0; i < moves.index_count; i++) {
        struct ab_moved_axis axis = moves.indexed[i];
        const ab_layout *index = &step->inputs[axis.input].layout;
        args.indices[i] = (ab_gather_index){axis.input, index->dtype == AB_INT64, axis.size, axis.pitch,
                                            ab_cuda_strides(index)};
    }
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_gather, args.units, AB_CUDA_BLOCK);
    call.args.gather = args;
    call.faults = (ab_cuda_location){true, AB_SLOT_FAULTS, 0};
    return ab_cuda_add_call(selector, &call);
}

// Returns false if the padding of rows is no transposition that tiles suit.
static bool transposing_call(const ab_step *step, const ab_row_copy *copy, ab_cuda_call *call) {
    const ab_dtype dtype = copy->source.layout.dtype;
    const int last = copy->rows.rank;
    if (copy->step == 1 || last == AB_MAX_RANK)
        return false;
    ab_copy_moves moves = {(int)ab_dtype_size(dtype), .from = copy->rows};
    moves.from.rank++;
    moves.from.strides[last] = copy->step;
    moves.from.dims[last] = copy->vectors * ab_vector_width(dtype);
    moves.to = ab_layout_dense(dtype, moves.from.rank, moves.from.dims);
    moves.from.dims[last] = copy->width;
    return tiled_call(step, &moves, call);
}

ab_status ab_cuda_add_pad_rows(ab_gpu_selector *base, const ab_row_copy *copy) {
    const ab_step step = {.inputs = {copy->source}, .output = copy->destination};
    ab_cuda_call call;
    if (transposing_call(&step, copy, &call))
        return ab_cuda_add_call(ab_cuda_selector_of(base), &call);
    ab_pad_args args = {.rows = ab_layout_elements(&copy->rows),
                        .vectors = copy->vectors,
                        .width = copy->width,
                        .step = copy->step,
                        .element_bytes = (int32_t)ab_dtype_size(copy->source.layout.dtype),
                        .axes = ab_cuda_axes(&copy->rows, copy->rows.rank),
                        .strides = ab_cuda_strides(&copy->rows)};
    call = ab_cuda_call_of(&step, AB_KERNEL_pad_rows, args.rows * args.vectors, AB_CUDA_BLOCK);
    call.args.pad = args;
    return ab_cuda_add_call(ab_cuda_selector_of(base), &call);
}
