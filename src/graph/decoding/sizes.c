#include "graph/decoding/splitter.h"

ab_value *ab_refuse_split(ab_splitter *self, const char *why) {
    return ab_build_fail(&self->builder, AB_UNSUPPORTED, "%s '%s' %s", self->subject,
                         ab_short_name(self->builder.name).text, why);
}

void ab_split_only_if(ab_splitter *self, ab_sym size, ab_sym wanted) {
    ab_decoder *decoder = self->decoder;
    bool is_known = size == wanted;
    for (size_t i = 0; i < decoder->condition_count; i++)
        is_known |= decoder->conditions[i].size == size && decoder->conditions[i].wanted == wanted;
    if (!is_known && decoder->condition_count == AB_MAX_DECODER_CONDITIONS)
        ab_refuse_split(self, "has too many different sizes");
    else if (!is_known)
        decoder->conditions[decoder->condition_count++] = (ab_size_equation){size, wanted};
}

void ab_fix_symbol(ab_splitter *self, ab_sym symbol, int64_t value) {
    size_t number;
    if (!ab_sym_as_symbol(self->syms, symbol, &number) || self->fixed[number] != symbol)
        return;
    self->fixed[number] = ab_sym_constant(self->syms, value);
    ab_split_only_if(self, symbol, self->fixed[number]);
}

bool ab_is_fixed_size(ab_splitter *self, ab_sym size, int64_t *value) {
    return ab_sym_as_constant(self->syms, ab_sym_substitute(self->syms, size, self->fixed), value);
}

void ab_set_probe(ab_splitter *self, int64_t batch, int64_t length, int64_t others) {
    for (size_t i = 0; i < ab_syms_symbol_count(self->syms); i++)
        if (!ab_sym_as_constant(self->syms, self->fixed[i], &self->probe[i]))
            self->probe[i] = self->fixed[i] == self->batch    ? batch
                             : self->fixed[i] == self->length ? length
                                                              : others;
}

// A dim that is `factor`, perhaps times the batch, perhaps times the length.
typedef struct product {
    int64_t factor;
    bool of_batch, of_length;
} product;

static int64_t size_at(ab_splitter *self, ab_sym dim, int64_t batch, int64_t length, int64_t others) {
    int64_t size;
    ab_set_probe(self, batch, length, others);
    return ab_sym_evaluate(self->syms, dim, self->probe, &size) && size < INT32_MAX ? size : -1;
}

// Exporters write a step's length in many ways, such as min(past + length, 448) - min(past, 448) for a slice
// of the positions. So this guesses the product from a few small sizes, and a condition checks it for each
// request.
static bool guess_product(ab_splitter *self, ab_sym dim, product *found) {
    enum { LENGTH = 5, OTHERS = 2 };
    *found = (product){0};
    if (ab_sym_as_constant(self->syms, dim, &found->factor))
        return true;
    int64_t size = size_at(self, dim, 1, LENGTH, OTHERS), of_two = size_at(self, dim, 2, LENGTH, OTHERS),
            of_longer = size_at(self, dim, 1, 2 * (int64_t)LENGTH, OTHERS);
    *found = (product){of_longer == size ? size : size / LENGTH, of_two != size, of_longer != size};
    return size > 0 && size_at(self, dim, 1, LENGTH, OTHERS + 1) == size &&
           (!found->of_batch || of_two == 2 * size) &&
           (!found->of_length || (of_longer == 2 * size && size % LENGTH == 0));
}

static ab_token_shape find_tokens(ab_splitter *self, const ab_shape *shape, bool adds_conditions) {
    ab_syms *syms = self->syms;
    ab_token_shape form = {true, -1, -1, -1, .shape = *shape};
    for (int axis = 0; axis < shape->rank; axis++) {
        product dim;
        if (!guess_product(self, shape->dims[axis], &dim) || (dim.of_batch && form.batch_axis >= 0) ||
            (dim.of_length && form.length_axis >= 0))
            return (ab_token_shape){false, -1, -1, -1, .shape = *shape};
        bool has_tokens = self->length == AB_SYM_ONE ? dim.of_batch : dim.of_length;
        form.batch_axis = dim.of_batch ? axis : form.batch_axis;
        form.length_axis = dim.of_length ? axis : form.length_axis;
        form.token_axis = has_tokens ? axis : form.token_axis;
        form.is_joined |=
            (dim.of_batch && dim.of_length) || ((dim.of_batch || dim.of_length) && dim.factor != 1);
        ab_sym factor = ab_sym_constant(syms, dim.factor);
        ab_sym rows = ab_sym_mul(syms, dim.of_batch ? self->batch : AB_SYM_ONE,
                                 dim.of_length ? self->length : AB_SYM_ONE);
        form.shape.dims[axis] = has_tokens ? ab_sym_mul(syms, factor, self->tokens) : factor;
        if (adds_conditions)
            ab_split_only_if(self, ab_sym_substitute(syms, shape->dims[axis], self->fixed),
                             ab_sym_mul(syms, factor, rows));
    }
    return form;
}

ab_token_shape ab_guess_token_shape(ab_splitter *self, const ab_shape *shape) {
    return find_tokens(self, shape, false);
}

ab_token_shape ab_token_shape_of(ab_splitter *self, const ab_shape *shape) {
    ab_token_shape form = find_tokens(self, shape, true);
    if (!form.is_valid)
        ab_refuse_split(self, "has a size that depends on a past, and is no attention over a cache");
    return form;
}

bool ab_lies_by_token(const ab_splitter *self, const ab_token_shape *form) {
    return form->token_axis >= 0 && form->batch_axis >= 0 && form->batch_axis <= form->token_axis &&
           !form->is_joined && ab_shape_product(self->syms, &form->shape, 0, form->token_axis) == AB_SYM_ONE;
}
