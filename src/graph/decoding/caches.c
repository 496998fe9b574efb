#include "base/checked.h"
#include "graph/decoding/splitter.h"
#include "graph/emit/layouts.h"
#include "graph/passes/common/match.h"
#include "primitives/page_table.h"

enum { MAX_VIEWS = 16, MOST_HEADS = 4096 };
enum { PROBED_PAST = 1009 }; // a prime, so that no other layout has the same strides

static ab_value *before_casts(const ab_splitter *self, ab_value *value) {
    for (value = ab_taken(self, value); ab_match_float_cast(value);)
        value = ab_taken(self, ab_match_float_cast(value));
    return value;
}

// Follows casts and views back to the tensor behind them, and gives the value's layout within that, at the
// probe's sizes. It returns NULL if no strides describe it.
static ab_value *behind_views(ab_splitter *self, ab_value *value, ab_layout *layout, int depth) {
    value = before_casts(self, value);
    const ab_node *view = ab_viewed_by(value);
    ab_layout dense, before;
    if (ab_sizes_layout((ab_sizes){self->syms, self->probe}, value, &dense) != AB_OK)
        return NULL;
    *layout = dense;
    if (!view || view->kind == AB_NODE_SLICE || view->kind == AB_NODE_EXPAND || depth == MAX_VIEWS)
        return value;
    ab_value *source = behind_views(self, view->inputs[0], &before, depth + 1);
    if (source && view->kind == AB_NODE_TRANSPOSE) {
        ab_bind_transpose(&before, view->permutation);
        *layout = before;
        return source;
    }
    return source && ab_layout_elements(&before) == ab_layout_elements(&dense) &&
                   ab_layout_reshape(&before, dense.rank, dense.dims, layout)
               ? source
               : NULL;
}

// If the gather only reorders one axis of its data, and alike for all later axes, this returns that axis.
static int reordered_axis(const ab_node *gather) {
    const ab_shape *shape = &gather->output->shape;
    if (gather->input_count != AB_GATHER_FIRST_INDEX + 1 ||
        gather->inputs[AB_GATHER_DATA]->shape.rank != shape->rank)
        return -1;
    ab_shape order = ab_shape_padded(&gather->inputs[AB_GATHER_FIRST_INDEX]->shape, shape->rank);
    int found = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        struct ab_gather_axis place = gather->primitive.gather.axes[axis];
        if (place.indexed ? found >= 0 || order.dims[axis] != shape->dims[axis]
                          : place.source != axis || (found >= 0 && order.dims[axis] != AB_SYM_ONE))
            return -1;
        found = place.indexed ? axis : found;
    }
    return found;
}

// Finds the concatenation of a past and new rows that `updated` is, or returns NULL. GroupQueryAttention puts
// more rows after those, and then gathers the ones that it wants.
static const ab_node *find_append(ab_splitter *self, ab_value *updated, ab_cache_read *read) {
    const ab_node *gather = ab_computed_by(updated, AB_GATHER), *concat = ab_made_by(updated, AB_NODE_CONCAT);
    if (!gather)
        return concat && concat->input_count == 2 ? concat : NULL;
    int axis = reordered_axis(gather);
    read->row_order = ab_taken_input(self, gather, AB_GATHER_FIRST_INDEX);
    for (const ab_node *inner = gather;
         (inner = ab_made_by(before_casts(self, inner->inputs[0]), AB_NODE_CONCAT)); concat = inner)
        if (inner->axis != axis || inner->input_count < 2)
            return NULL;
    if (concat)
        ab_split_only_if(
            self, updated->shape.dims[axis],
            ab_sym_add(self->syms, concat->inputs[0]->shape.dims[axis], concat->inputs[1]->shape.dims[axis]));
    return concat;
}

static bool find_state(const ab_splitter *self, const ab_value *past, size_t *number) {
    for (*number = 0; *number < self->state_count; ++*number)
        if (self->graph->inputs.items[self->state[*number].input].value == past)
            return true;
    return false;
}

// Whether keys [1, T, H, D] with these strides are all of a tensor's rows, in order. `whole` is its own
// layout.
static bool find_rows(const ab_layout *keys, const ab_layout *whole, ab_kv_cache *cache) {
    enum { ROW = 1, HEAD, WIDTH };
    const int64_t *dims = keys->dims, *strides = keys->strides, elements = ab_layout_elements(whole);
    cache->axis = whole->rank - 1;
    while (cache->axis > 0 &&
           (whole->dims[cache->axis] != dims[ROW] || whole->strides[cache->axis] != strides[ROW]))
        cache->axis--;
    if (cache->axis <= 0 || elements == 0 || ab_layout_elements(keys) != elements || dims[0] != 1)
        return false;
    cache->inner = strides[ROW];
    cache->outer = elements / dims[ROW] / cache->inner;
    int64_t head_stride = cache->outer > 1 ? dims[ROW] * cache->inner : dims[WIDTH];
    return dims[WIDTH] <= AB_MAX_PAGED_WIDTH && dims[HEAD] <= MOST_HEADS &&
           (cache->outer == 1 || cache->outer == dims[HEAD]) && ab_layout_has_dense_rows(keys) &&
           (dims[HEAD] == 1 || strides[HEAD] == head_stride);
}

static bool has_fixed_rows(ab_splitter *self, const ab_value *past, int row_axis) {
    for (int axis = 1; axis < past->shape.rank; axis++)
        if (axis != row_axis && !ab_is_fixed_size(self, past->shape.dims[axis], &(int64_t){0}))
            return false;
    return true;
}

static bool match_cache(ab_splitter *self, ab_value *operand, ab_cache_read *read) {
    ab_layout layout, whole;
    ab_set_probe(self, 1, 1, PROBED_PAST);
    ab_value *updated = behind_views(self, operand, &layout, 0);
    if (!updated || !behind_views(self, updated, &whole, 0))
        return false;
    const ab_node *append = find_append(self, updated, read);
    const ab_value *past = append ? before_casts(self, append->inputs[0]) : updated;
    ab_kv_cache cache = {.group = append ? AB_GROWING_CACHES : AB_FIXED_CACHES, .dtype = operand->dtype};
    if (!find_state(self, past, &read->cache) || !ab_dtype_is_single_or_half(past->dtype) ||
        !find_rows(&layout, &whole, &cache) || (append && append->axis != cache.axis) ||
        !has_fixed_rows(self, past, cache.axis))
        return false;
    cache.axis -= self->batching->is_hidden;
    if (self->updated[read->cache] &&
        (self->updated[read->cache] != updated || self->decoder->caches[read->cache].dtype != cache.dtype))
        return false;
    self->updated[read->cache] = updated;
    self->decoder->caches[read->cache] = cache;
    read->heads = layout.dims[2];
    read->width = layout.dims[3];
    read->added = append ? ab_taken_input(self, append, 1) : NULL;
    if (append)
        ab_split_only_if(self, append->inputs[1]->shape.dims[append->axis], self->length);
    return true;
}

bool ab_find_cache(ab_splitter *self, const ab_node *attention, size_t input, ab_cache_read *read) {
    *read = (ab_cache_read){0};
    if (!match_cache(self, ab_taken_input(self, attention, input), read))
        ab_refuse_split(self, "attends to something other than a past, with or without new rows appended");
    return ab_build_ok(&self->builder);
}

// Paged attention only adds to its scores. Adding does the same as replacing if the fill is so low that it
// absorbs any score.
static ab_value *with_replaced_scores(ab_splitter *self, const ab_node *attention, ab_value *mask,
                                      ab_value *keep) {
    const float absorbs_any_score = -1e30F, fill = attention->primitive.attention.fill;
    if (!(fill <= absorbs_any_score))
        return ab_refuse_split(self,
                               "replaces hidden scores by a number that is not low enough to add instead");
    ab_builder *host = &self->host;
    ab_value *addends = ab_build_select(host, keep, ab_build_scalar(host, AB_FLOAT32, 0),
                                        ab_build_scalar(host, AB_FLOAT32, fill));
    return mask ? ab_build_binary(host, AB_OP_ADD, addends, mask) : addends;
}

static ab_value *addends_of(ab_splitter *self, const ab_node *attention) {
    ab_value *mask = ab_taken_input(self, attention, AB_ATTENTION_MASK),
             *keep = ab_taken_input(self, attention, AB_ATTENTION_KEEP);
    ab_value **known = mask && !keep ? &self->values[mask->id].mask : &(ab_value *){NULL};
    if (*known)
        return *known;
    mask = ab_in_prologue(self, mask);
    keep = ab_in_prologue(self, keep);
    if (!ab_build_ok(&self->builder))
        return NULL;
    mask = mask ? ab_build_cast(&self->host, mask, AB_FLOAT32) : NULL;
    return *known = keep ? with_replaced_scores(self, attention, mask, keep) : mask;
}

int32_t ab_add_mask(ab_splitter *self, const ab_node *attention, ab_cache_group group) {
    ab_decoder *decoder = self->decoder;
    ab_value *addends = addends_of(self, attention);
    ab_decoder_mask mask = {group, addends ? ab_prologue_result(self, addends) : AB_NO_PORT};
    size_t number = 0;
    while (number < decoder->mask_count &&
           (decoder->masks[number].group != group || decoder->masks[number].result != mask.result))
        number++;
    decoder->masks[number] = mask;
    decoder->mask_count += number == decoder->mask_count;
    return (int32_t)number;
}

void ab_add_row_order(ab_splitter *self, ab_value *row_order) {
    ab_decoder *decoder = self->decoder;
    ab_value *order = ab_in_prologue(self, row_order);
    size_t count = decoder->prologue->outputs.count;
    if (order && ab_prologue_result(self, ab_build_cast(&self->host, order, AB_INT64)) == count)
        decoder->row_orders[decoder->row_order_count++] = count;
}

// A merged file gives its fixed caches only in its first step, and empty tensors in the others.
static bool passes_cache_on(ab_splitter *self, size_t number) {
    size_t output = self->state[number].output;
    bool is_fixed = self->decoder->caches[number].group == AB_FIXED_CACHES;
    if (output == AB_NO_PORT)
        return is_fixed;
    ab_value *value = before_casts(self, self->graph->outputs.items[output].value);
    int64_t elements;
    return value == self->updated[number] ||
           (is_fixed &&
            ab_is_fixed_size(self, ab_shape_product(self->syms, &value->shape, 0, value->shape.rank),
                             &elements) &&
            elements == 0);
}

void ab_finish_caches(ab_splitter *self) {
    self->subject = "state";
    for (size_t i = 0; i < self->state_count && ab_build_ok(&self->builder); i++) {
        ab_kv_cache *cache = &self->decoder->caches[i];
        size_t *page_bytes = &self->decoder->page_bytes[cache->group];
        self->builder.name = self->state[i].name;
        if (!self->updated[i] || !passes_cache_on(self, i))
            ab_refuse_split(self, "is no KV cache that is passed on whole");
        cache->page_offset = *page_bytes;
        *page_bytes +=
            ab_align((size_t)(cache->outer * AB_PAGE_ROWS * cache->inner) * ab_dtype_size(cache->dtype),
                     AB_CACHE_ALIGNMENT);
    }
}
