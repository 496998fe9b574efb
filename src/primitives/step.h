// A step is a primitive with sizes and places: what a back end is asked to run.
#ifndef AB_PRIMITIVES_STEP_H
#define AB_PRIMITIVES_STEP_H

#include "primitives/primitive.h"

// Steps name memory by slot, and each launch says where the slots are. So one program serves every lane.
enum {
    AB_SLOT_WEIGHTS,  // the model's constants; read-only
    AB_SLOT_ARENA,    // values between steps
    AB_SLOT_SCRATCH,  // the back end's own workspace; undefined when a launch begins
    AB_SLOT_FAULTS,   // one uint32_t for each row, in pinned or device memory; 0 when a launch begins
    AB_SLOT_FIRST_IO, // the model's inputs, then its outputs: a slot each
};

// The first three slots, and every value placed in them, start on a multiple of this many bytes. So do inputs
// and outputs on a device that does not share the host's memory. A view into a value may start anywhere.
enum { AB_SLOT_ALIGNMENT = 256 };

typedef struct ab_operand {
    ab_layout layout; // dtype is AB_DTYPE_NONE for an input that is absent
    int32_t slot;
    bool packed;   // in the form that the back end's `pack` gave it; the strides mean nothing
    size_t offset; // bytes from the start of the slot to the first element
} ab_operand;

// How a step reports a bad index without trapping: it stores `tag` in its row's flag, unless the flag is set.
typedef struct ab_fault {
    uint32_t tag;     // not 0
    int32_t row_axis; // the output axis whose position is the row; -1 if the row is always 0
} ab_fault;

typedef struct ab_step {
    ab_primitive primitive;
    ab_operand inputs[AB_MAX_INPUTS];
    ab_operand output;
    ab_fault fault;
    // No step reads the output but the next so many. This is 0 if that is not known, as for a result.
    size_t lifetime;
    const char *node_name; // for profiles; NULL for a copy that only delivers a result
} ab_step;

static inline bool ab_operand_present(const ab_operand *operand) {
    return operand->layout.dtype != AB_DTYPE_NONE;
}

// The dims [B, H, S, T] of an attention's scores. On a side with offsets, the length is only a bound.
typedef struct ab_score_dims {
    int64_t sequences, heads, queries, keys;
} ab_score_dims;

ab_score_dims ab_score_dims_of(const ab_step *attention);

// Roughly what a step costs, which is enough to size batches by.
typedef struct ab_step_work {
    double flops;
    double weight_bytes; // that it reads whole, however few rows it has
    double
        reread_bytes; // that it reads again: a recurrent layer's weights at each time step, or unpacked ones
} ab_step_work;

ab_step_work ab_step_work_of(const ab_step *step);

// Runs one step at once on the calling thread, over host memory: `slots[operand.slot]` is each slot's
// address. Operands are not packed. This is how constants are folded.
typedef ab_status ab_evaluator(const ab_step *step, void *const *slots);

#endif
