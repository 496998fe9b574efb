#include "backends/cuda/select/affine.h"

#include <math.h>

#include "backends/cuda/select/selector.h"
#include "backends/cuda/select/vector_code.h"

typedef struct matcher {
    const ab_step *step;
    const ab_expression *program;
    const ab_layout *layouts;
} matcher;

// Looks through the casts that change nothing.
static const ab_instruction *value_at(const matcher *self, int number) {
    while (ab_cuda_is_idle_cast(self->program, number))
        number = self->program->instructions[number].arguments[0];
    return &self->program->instructions[number];
}

static const ab_instruction *argument(const matcher *self, const ab_instruction *of, int position) {
    return value_at(self, of->arguments[position]);
}

// Matches `x op number` in either order, where the number is finite, and returns x, or NULL.
static const ab_instruction *with_number(const matcher *self, const ab_instruction *value, ab_opcode opcode,
                                         float *number) {
    for (int i = 0; i < 2 && value->opcode == opcode; i++) {
        const ab_instruction *other = argument(self, value, 1 - i);
        if (other->opcode == AB_OP_CONSTANT && other->dtype != AB_BOOL &&
            isfinite((float)other->immediate.real)) {
            *number = (float)other->immediate.real;
            return argument(self, value, i);
        }
    }
    return NULL;
}

// Matches x < 0 ? slope x : x.
static const ab_instruction *match_leaky_relu(const matcher *self, const ab_instruction *select,
                                              float *slope) {
    const ab_instruction *test = argument(self, select, 0), *x = argument(self, select, 2);
    float zero = 1;
    return with_number(self, test, AB_OP_LESS, &zero) == x && zero == 0 && argument(self, test, 0) == x &&
                   with_number(self, argument(self, select, 1), AB_OP_MUL, slope) == x
               ? x
               : NULL;
}

static const ab_instruction *match_silu(const matcher *self, const ab_instruction *product) {
    for (int i = 0; i < 2; i++) {
        const ab_instruction *x = argument(self, product, i), *gate = argument(self, product, 1 - i);
        if (gate->opcode == AB_OP_SIGMOID && argument(self, gate, 0) == x)
            return x;
    }
    return NULL;
}

// Matches a minimum, a maximum, or the minimum of a maximum.
static const ab_instruction *match_clip(const matcher *self, const ab_instruction *value,
                                        ab_epilogue_params *clip) {
    *clip = (ab_epilogue_params){AB_ACTIVATION_CLIP, -INFINITY, .beta = INFINITY};
    const ab_instruction *capped = with_number(self, value, AB_OP_MIN, &clip->beta);
    const ab_instruction *floored = with_number(self, capped ? capped : value, AB_OP_MAX, &clip->alpha);
    return floored ? floored : capped;
}

// Returns the activation's argument, or NULL if the value is none.
static const ab_instruction *match_activation(const matcher *self, const ab_instruction *value,
                                              ab_epilogue_params *found) {
    switch (value->opcode) {
    case AB_OP_RELU: found->activation = AB_ACTIVATION_RELU; return argument(self, value, 0);
    case AB_OP_GELU: found->activation = AB_ACTIVATION_GELU; return argument(self, value, 0);
    case AB_OP_SIGMOID: found->activation = AB_ACTIVATION_SIGMOID; return argument(self, value, 0);
    case AB_OP_MUL: found->activation = AB_ACTIVATION_SILU; return match_silu(self, value);
    case AB_OP_SELECT:
        found->activation = AB_ACTIVATION_LEAKY_RELU;
        return match_leaky_relu(self, value, &found->alpha);
    default: return match_clip(self, value, found);
    }
}

static bool match_factor(const matcher *self, const ab_instruction *value, ab_affine_factor *factor) {
    if (value->opcode == AB_OP_CONSTANT && value->dtype != AB_BOOL) {
        *factor = (ab_affine_factor){AB_FACTOR_CONSTANT, .constant = (float)value->immediate.real};
        return true;
    }
    if (value->opcode != AB_OP_INPUT || value->dtype != self->step->output.layout.dtype)
        return false;
    const int input = (int)value->immediate.integer;
    const ab_layout *layout = &self->layouts[input];
    bool is_repeated = layout->strides[layout->rank - 1] == 0 && ab_layout_last_dim(layout) % AB_VEC8 == 0;
    *factor = (ab_affine_factor){is_repeated ? AB_FACTOR_REPEATED : AB_FACTOR_VECTOR,
                                 .from = ab_cuda_vector_input(input, layout)};
    return is_repeated || ab_cuda_has_whole_chunks(layout, self->step->inputs[input].offset);
}

static bool match_term(const matcher *self, const ab_instruction *value, ab_affine_factor *pair) {
    if (value->opcode != AB_OP_MUL)
        return match_factor(self, value, pair);
    return match_factor(self, argument(self, value, 0), &pair[0]) &&
           match_factor(self, argument(self, value, 1), &pair[1]);
}

bool ab_cuda_match_affine(const ab_step *step, const ab_layout *layouts, ab_affine_args *args) {
    const matcher self = {step, &step->primitive.expression, layouts};
    if (!ab_dtype_is_float(step->output.layout.dtype) ||
        !ab_cuda_has_whole_chunks(&step->output.layout, step->output.offset))
        return false;
    ab_epilogue_params epilogue = {0};
    const ab_instruction *result = value_at(&self, self.program->count - 1),
                         *sum = match_activation(&self, result, &epilogue);
    *args = (ab_affine_args){ab_cuda_vector_space(layouts), .is_activated = sum != NULL,
                             .activation = ab_cuda_activation_form(&epilogue)};
    sum = sum ? sum : result;
    if (sum->opcode != AB_OP_ADD)
        return match_term(&self, sum, args->factors);
    return match_term(&self, argument(&self, sum, 0), args->factors) &&
           match_term(&self, argument(&self, sum, 1), args->factors + 2);
}
