// A trial is one step with its data: the unit that the tests of the primitives are made of.
#ifndef AB_CONFORMANCE_TRIAL_H
#define AB_CONFORMANCE_TRIAL_H

#include "device.h"
#include "judge.h"
#include "random.h"

typedef struct trial {
    ab_step step;
    image memory;
    ab_program_options options;
    ab_dtype dtype;
    bool unaligned;   // operands added from now on may be aligned to their element and no more
    bool pack;        // the second input is offered to the back end's `pack`
    bool repeat;      // it is launched in every way, and must give the same bits
    const char *note; // about the data, for a failure's line
} trial;

// Alignment, repetition and `reproducible` are chosen at random.
trial trial_new(ab_primitive_kind kind, ab_dtype dtype);
// The same, aligned and with the default options, as a real model's step is.
trial trial_of_model(ab_primitive_kind kind, ab_dtype dtype);

// These add an operand. An input is filled as by `fill_between`; a constant lies among the weights.
ab_operand *trial_input(trial *t, int input, ab_layout layout, double low, double high);
ab_operand *trial_constant(trial *t, int input, ab_layout layout, double low, double high);
void trial_output(trial *t, ab_layout layout);
// Sets an input's element, by its number in row-major order.
void trial_set(trial *t, int input, int64_t index, double value);

// Adds the back end's form of the weights to the memory, if it has one, and makes the step read that.
void pack_second_input(image *memory, ab_step *step);

// Each of these runs the trial as a case, and frees it.

// The output is right and nothing else was touched. Returns how many elements were compared.
int64_t trial_check(trial *t);
// The output is refused as an answer to `other`, over `other_memory`. This shows that a check can fail.
void trial_check_refused(trial *t, const ab_step *other, const image *other_memory);
// Under `reproducible`, any run of positions along the first axis gives the same bits by itself. `batched`
// has a bit for each input that has that axis; those inputs are dense.
void trial_check_rows(trial *t, unsigned batched);
// As `trial_check`, under `reproducible`. Each part is a smaller step whose operands are views of the
// trial's. Run by itself, on copies of its inputs that have other strides, it gives the bits that its output
// views.
void trial_check_parts(trial *t, const ab_step *parts, int count);

enum { DTYPE_COUNT = 13, EDGE_COUNT = 21 };
extern const ab_dtype all_dtypes[DTYPE_COUNT];
// Sizes on both sides of every likely tile's edge, in order.
extern const int64_t edges[EDGE_COUNT];
int64_t random_edge(int64_t greatest);

// Whether the back end has AB_MATH_MODE_BFLOAT16. A GPU has bfloat16 tensors, and so is never given that
// mode.
bool rounds_to_bfloat16(void);

// Calls `body` for each round and each type that the back end must run, and for a quarter of the rounds with
// the others that it says it runs. Attention also gets each round with bfloat16 factors, where there are
// such.
void for_each_type(ab_primitive_kind kind, int rounds, void (*body)(ab_dtype dtype, int round));
// The first of those alone, for large cases.
void for_required_types(ab_primitive_kind kind, int rounds, void (*body)(ab_dtype dtype, int round));

#endif
