#include "engine/stateful.h"

#include <math.h>
#include <stdio.h>

#include "base/dtype.h"
#include "testing.h"

enum { OPSET = 20, LONGEST_LIST = 128, ENCODED_LENGTH = 21 };

// In the names that it writes, # stands for the layer, $ for a cache, and @ for the word that presents begin
// with.
typedef struct author {
    onnx_writer writer;
    const char *present, *layer, *cache;
    bool has_half_ports;
} author;

typedef struct list {
    char text[LONGEST_LIST];
} list;

static list expand(const author *a, const char *pattern) {
    list result = {{0}};
    for (char *end = result.text; *pattern; pattern++) {
        const char *word = *pattern == '#'   ? a->layer
                           : *pattern == '$' ? a->cache
                           : *pattern == '@' ? a->present
                                             : NULL;
        end += snprintf(end, sizeof result.text - (size_t)(end - result.text), word ? "%s" : "%.1s",
                        word ? word : pattern);
    }
    return result;
}

// Each row has an operator, its inputs, its output and perhaps its attributes.
#define WRITE_NODES(a, ...) write_nodes(a, (const char *const[][4]){__VA_ARGS__, {NULL}})
static void write_nodes(author *a, const char *const (*nodes)[4]) {
    for (; (*nodes)[0]; nodes++)
        onnx_node(&a->writer, (*nodes)[0], expand(a, (*nodes)[1]).text, expand(a, (*nodes)[2]).text,
                  (*nodes)[3] ? (*nodes)[3] : "");
}

static void write_weights(author *a, const char *name, const char *dims) {
    onnx_weights(&a->writer, expand(a, name).text, dims, 0.2F);
}

static void write_recurrent(author *a, const char *dims) {
    onnx_input(&a->writer, "past_h", AB_FLOAT32, dims);
    onnx_output(&a->writer, expand(a, "@_h").text);
    write_weights(a, "w", "32,32");
    WRITE_NODES(a, {"ReduceMean", "embedded,one", "heard", "keepdims=0"}, {"MatMul", "past_h,w", "recalled"},
                {"Add", "heard,recalled", "sum"}, {"Tanh", "sum", "@_h"}, {"MatMul", "@_h,w", "y"});
}

static void write_history(author *a) {
    onnx_input(&a->writer, "past_h", AB_FLOAT32, "batch,past,32");
    onnx_output(&a->writer, expand(a, "@_h").text);
    WRITE_NODES(a, {"Concat", "past_h,embedded", "@_h", "axis=1"}, {"ReduceMean", "@_h,one", "y"});
}

// The positions and the causal mask both follow from the length of the past.
static void write_positions(author *a) {
    onnx_integers(&a->writer, "zero", "0");
    onnx_integers(&a->writer, "two", "2");
    onnx_integers(&a->writer, "heads", "0,0,-1,16");
    onnx_integers(&a->writer, "groups", "1,1,2,1,1");
    onnx_integers(&a->writer, "repeated", "0,4,-1,16");
    onnx_integers(&a->writer, "joined", "0,0,64");
    write_weights(a, "frequencies", "32");
    WRITE_NODES(a, {"Shape", "past_key_values.0.key", "stored", "start=2 end=3"},
                {"Shape", "x", "added", "start=1"}, {"Add", "stored,added", "total"},
                {"Range", "zero,total,one", "columns"}, {"Range", "stored,total,one", "positions"},
                {"Unsqueeze", "positions,one", "rows"}, {"LessOrEqual", "columns,rows", "visible"},
                {"Cast", "visible", "factors", "to=1"}, {"Log", "factors", "mask"},
                {"Cast", "rows", "times", "to=1"}, {"Mul", "times,frequencies", "angles"},
                {"Sin", "angles", "waves"}, {"Add", "embedded,waves", "in.0"});
}

static void write_heads(author *a, const char *dims) {
    write_weights(a, "w.#.$", dims);
    WRITE_NODES(a, {"MatMul", "in.#,w.#.$", "flat.#.$"}, {"Reshape", "flat.#.$,heads", "split.#.$"},
                {"Transpose", "split.#.$", "new.#.$", "perm=[0,2,1,3]"});
}

static void write_cache(author *a, const char *cache) {
    a->cache = cache;
    onnx_input(&a->writer, expand(a, "past_key_values.#.$").text, a->has_half_ports ? AB_FLOAT16 : AB_FLOAT32,
               "batch,2,past,16");
    onnx_output(&a->writer, expand(a, "@.#.$").text);
    write_heads(a, "32,32");
    WRITE_NODES(a, {"Cast", "past_key_values.#.$", "old.#.$", "to=1"},
                {"Concat", "old.#.$,new.#.$", "all.#.$", "axis=2"},
                {"Cast", "all.#.$", "@.#.$", a->has_half_ports ? "to=10" : "to=1"},
                {"Unsqueeze", "all.#.$,two", "single.#.$"}, {"Expand", "single.#.$,groups", "double.#.$"},
                {"Reshape", "double.#.$,repeated", "$s.#"});
}

// Makes `out.#` from `in.#`, `keys.#` and `values.#`.
static void write_attention(author *a, bool is_causal) {
    a->cache = "query";
    write_heads(a, "32,64");
    write_weights(a, "w.#", "64,32");
    WRITE_NODES(a, {"Transpose", "keys.#", "turned.#", "perm=[0,1,3,2]"},
                {"MatMul", "new.#.query,turned.#", "scores.#"},
                {is_causal ? "Add" : "Identity", is_causal ? "scores.#,mask" : "scores.#", "masked.#"},
                {"Softmax", "masked.#", "shares.#"}, {"MatMul", "shares.#,values.#", "mixed.#"},
                {"Transpose", "mixed.#", "by_token.#", "perm=[0,2,1,3]"},
                {"Reshape", "by_token.#,joined", "context.#"}, {"MatMul", "context.#,w.#", "attended.#"},
                {"Add", "attended.#,in.#", "out.#"});
}

static void write_layer(author *a, const char *layer, const char *result) {
    a->layer = layer;
    write_cache(a, "key");
    write_cache(a, "value");
    write_attention(a, true);
    WRITE_NODES(a, {"Tanh", "out.#", result});
}

static void write_cross_attention(author *a) {
    a->layer = "cross";
    onnx_input(&a->writer, "past_key_values.0.encoder.key", AB_FLOAT32, "batch,4,encoded,16");
    onnx_input(&a->writer, "past_key_values.0.encoder.value", AB_FLOAT32, "batch,4,encoded,16");
    WRITE_NODES(a, {"Identity", "past_key_values.0.encoder.key", "keys.#"},
                {"Identity", "past_key_values.0.encoder.value", "values.#"});
    write_attention(a, false);
    WRITE_NODES(a, {"Tanh", "out.#", "y"});
}

static void write_decoder(author *a, stateful_kind kind) {
    write_positions(a);
    write_layer(a, "0", kind == DECODER ? "in.1" : kind == TRANSLATOR ? "in.cross" : "y");
    if (kind == DECODER)
        write_layer(a, "1", "y");
    if (kind == TRANSLATOR)
        write_cross_attention(a);
}

static onnx_message write_file(stateful_kind kind, const char *present) {
    author a = {.present = present, .has_half_ports = kind == HALF_DECODER};
    onnx_input(&a.writer, "x", AB_INT64, "batch,length");
    onnx_output(&a.writer, "y");
    onnx_integers(&a.writer, "one", "1");
    onnx_weights(&a.writer, "table", kind == SHALLOW_DECODER ? "50,32" : "600,32", 1);
    onnx_node(&a.writer, "Gather", "table,x", "embedded", "");
    if (kind >= DECODER)
        write_decoder(&a, kind);
    else if (kind == HISTORY)
        write_history(&a);
    else
        write_recurrent(&a, kind == STACKED ? "2,batch,32" : "batch,32");
    return onnx_finish(&a.writer, OPSET);
}

onnx_message stateful_bytes(stateful_kind kind) {
    return write_file(kind, "present");
}

static ab_model *load(ab_device *device, onnx_message file, const ab_model_options *options) {
    ab_model *model;
    assert_ok(ab_model_load_memory(device, file.bytes, file.size, options, &model));
    free(file.bytes);
    return model;
}

// The bounds are those of docs/verification.md.
stateful stateful_load(ab_device *device, stateful_kind kind, ab_model_options options) {
    ab_device *cpu;
    options.size = sizeof options;
    options.reproducible = true;
    assert_ok(ab_device_open("cpu", NULL, &cpu));
    stateful models = {load(device, stateful_bytes(kind), &options),
                       load(cpu, write_file(kind, "renewed"), NULL),
                       kind == HALF_DECODER || options.dtype == AB_FLOAT16 ? 1e-2 : 1e-4};
    assert_true(ab_model_output_carried(models.model, 1) && !ab_model_output_carried(models.twin, 1));
    ab_device_release(cpu);
    return models;
}

void stateful_release(stateful *models) {
    ab_model_release(models->model);
    ab_model_release(models->twin);
}

bool is_paged(const ab_model *model) {
    return strstr(ab_model_report(model), "paging    yes");
}

// Dialogues.

static ab_tensor *first_past(const ab_port *port, int64_t rows, uint64_t *random) {
    int64_t shape[AB_MAX_RANK];
    bool is_encoded = strstr(port->name, "encoder");
    for (int axis = 0; axis < port->rank; axis++)
        shape[axis] = port->shape[axis] >= 0                         ? port->shape[axis]
                      : strcmp(port->axis_names[axis], "batch") == 0 ? rows
                      : is_encoded                                   ? ENCODED_LENGTH
                                                                     : 0;
    ab_tensor *past;
    assert_ok(ab_tensor_create(port->dtype, port->rank, shape, &past));
    for (size_t i = 0; i < ab_tensor_bytes(past) / sizeof(float); i++)
        ((float *)ab_tensor_data(past))[i] = is_encoded ? random_unit(random) : 0;
    return past;
}

// The pasts that have no present come last.
dialogue dialogue_open(const stateful *models, int64_t rows, uint64_t seed) {
    dialogue d = {models, .rows = rows, .seed = seed << 32,
                  .first_given = ab_model_output_count(models->twin) - 1};
    assert_ok(ab_model_new_state(models->model, &d.state));
    for (size_t i = 1; i < ab_model_input_count(models->twin); i++)
        d.pasts[i - 1] = first_past(ab_model_input(models->twin, i), rows, &seed);
    return d;
}

dialogue dialogue_copy(const dialogue *d, uint64_t seed) {
    dialogue copy = *d;
    copy.seed = seed << 32;
    assert_ok(ab_state_copy(d->state, &copy.state));
    for (size_t i = 0; i < MOST_PASTS && d->pasts[i]; i++)
        ab_tensor_retain(d->pasts[i]);
    return copy;
}

void dialogue_close(dialogue *d) {
    ab_state_release(d->state);
    release_each(d->pasts, MOST_PASTS);
}

ab_tensor *dialogue_input(dialogue *d, int64_t length) {
    return make_input(d->models->model, d->rows, length, d->seed++);
}

size_t dialogue_inputs(const dialogue *d, ab_tensor *x, size_t first, ab_input inputs[1 + MOST_PASTS]) {
    size_t count = 0;
    inputs[count++] = (ab_input){"x", x};
    for (size_t i = first; i + 1 < ab_model_input_count(d->models->twin); i++)
        inputs[count++] = (ab_input){ab_model_input(d->models->twin, i + 1)->name, d->pasts[i]};
    return count;
}

ab_status dialogue_run(dialogue *d, ab_tensor *x, ab_tensor **y) {
    ab_input inputs[1 + MOST_PASTS];
    ab_tensor *outputs[1 + MOST_PASTS] = {NULL};
    ab_status status =
        ab_model_step(d->models->model, d->state, inputs, dialogue_inputs(d, x, d->first_given, inputs),
                      outputs, ab_model_output_count(d->models->model));
    for (size_t i = status == AB_OK; i <= MOST_PASTS; i++)
        assert_null(outputs[i]);
    *y = outputs[0];
    return status;
}

ab_status dialogue_submit(dialogue *d, ab_tensor *x, ab_submit_options options, ab_future **future) {
    ab_input inputs[1 + MOST_PASTS];
    options.size = sizeof options;
    options.state = d->state;
    return ab_model_submit(d->models->model, inputs, dialogue_inputs(d, x, d->first_given, inputs), NULL, 0,
                           &options, future);
}

ab_tensor *dialogue_advance(dialogue *d, ab_tensor *x) {
    ab_input inputs[1 + MOST_PASTS];
    ab_tensor *outputs[1 + MOST_PASTS] = {NULL};
    size_t count = ab_model_output_count(d->models->twin);
    assert_ok(ab_model_run(d->models->twin, inputs, dialogue_inputs(d, x, 0, inputs), outputs, count));
    for (size_t i = 1; i < count; i++) {
        ab_tensor_release(d->pasts[i - 1]);
        d->pasts[i - 1] = outputs[i];
    }
    d->first_given = MOST_PASTS;
    return outputs[0];
}

void dialogue_expect(dialogue *d, ab_tensor *x, const ab_tensor *y) {
    ab_tensor *wanted = dialogue_advance(d, x);
    require_close(d->models, y, wanted);
    ab_tensor_release(wanted);
}

void dialogue_step(dialogue *d, int64_t length) {
    ab_tensor *x = dialogue_input(d, length), *y;
    assert_ok(dialogue_run(d, x, &y));
    dialogue_expect(d, x, y);
    release_tensors(x, y);
}

void dialogue_check(const dialogue *d) {
    ab_tensor *held[MOST_PASTS];
    size_t count = ab_state_count(d->state);
    assert_ok(ab_state_read(d->state, held, count));
    for (size_t i = 0; i < count; i++)
        require_close(d->models, held[i], d->pasts[i]);
    release_each(held, count);
}

void require_close(const stateful *models, const ab_tensor *tensor, const ab_tensor *wanted) {
    require(tensor, "there is no tensor");
    ab_dtype dtype = ab_tensor_dtype(wanted);
    assert_true(ab_tensor_dtype(tensor) == dtype && ab_tensor_rank(tensor) == ab_tensor_rank(wanted));
    assert_memory_equal(ab_tensor_shape(tensor), ab_tensor_shape(wanted),
                        (size_t)ab_tensor_rank(wanted) * sizeof(int64_t));
    ab_tensor *copy =
        ab_tensor_memory(tensor) == AB_MEMORY_DEVICE ? copy_to(NULL, AB_MEMORY_HOST, tensor) : NULL;
    const char *ours = ab_tensor_data(copy ? copy : tensor), *theirs = ab_tensor_data(wanted);
    for (size_t at = 0, size = ab_dtype_size(dtype); at < ab_tensor_bytes(wanted); at += size) {
        double got = ab_element_load(dtype, ours + at), right = ab_element_load(dtype, theirs + at);
        require(fabs(got - right) <= models->tolerance * (1 + fabs(right)), "element %zu is %g, and not %g",
                at / size, got, right);
    }
    ab_tensor_release(copy);
}
