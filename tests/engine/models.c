#define _POSIX_C_SOURCE 200809L
#include "engine/models.h"

#ifdef __APPLE__
#include <malloc/malloc.h>
#define HEAP_BYTES() mstats().bytes_used
#else
#include <malloc.h>
#define HEAP_BYTES() mallinfo2().uordblks
#endif
#include <stdio.h>

#include "device/device.h"
#include "device/lifetime/create.h"
#include "device/mock_gpu.h"
#include "testing.h"

enum { OPSET = 20 };

static void write_linear(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,32");
    onnx_weights(w, "w", "48,32", 0.2F);
    onnx_weights(w, "b", "48", 1);
    onnx_node(w, "Gemm", "x,w,b", "y", "transB=1");
}

static void write_matmul(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,5,32");
    onnx_weights(w, "w", "32,40", 0.2F);
    onnx_node(w, "MatMul", "x,w", "y", "");
}

static void write_batched_matmul(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,3,8,16");
    onnx_node(w, "Transpose", "x", "t", "perm=[0,1,3,2]");
    onnx_node(w, "MatMul", "x,t", "y", "");
}

static void write_conv(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,8,6,6");
    onnx_weights(w, "w", "16,8,3,3", 0.2F);
    onnx_weights(w, "b", "16", 1);
    onnx_node(w, "Conv", "x,w,b", "y", "pads=[1,1,1,1]");
}

static void write_layer_norm(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,4,32");
    onnx_weights(w, "scale", "32", 1);
    onnx_weights(w, "bias", "32", 1);
    onnx_node(w, "LayerNormalization", "x,scale,bias", "y", "");
}

static void write_gelu(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,100");
    onnx_node(w, "Gelu", "x", "y", "");
}

static void write_softmax(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,4,33");
    onnx_node(w, "Softmax", "x", "y", "");
}

static void write_heads(onnx_writer *w, const char *name, const char *permutation) {
    char weights[8], flat[8], split[8], inputs[32];
    snprintf(weights, sizeof weights, "%s.w", name);
    snprintf(flat, sizeof flat, "%s.flat", name);
    snprintf(split, sizeof split, "%s.split", name);
    onnx_weights(w, weights, "32,32", 0.2F);
    snprintf(inputs, sizeof inputs, "x,%s", weights);
    onnx_node(w, "MatMul", inputs, flat, "");
    snprintf(inputs, sizeof inputs, "%s,heads", flat);
    onnx_node(w, "Reshape", inputs, split, "");
    onnx_node(w, "Transpose", split, name, permutation);
}

static void write_block(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,length,32");
    onnx_integers(w, "heads", "0,0,2,16");
    onnx_integers(w, "joined", "0,0,32");
    onnx_weights(w, "out", "32,32", 0.2F);
    onnx_weights(w, "up", "32,64", 0.2F);
    onnx_weights(w, "down", "64,32", 0.2F);
    onnx_weights(w, "scale", "32", 1);
    onnx_weights(w, "bias", "32", 1);
    write_heads(w, "q", "perm=[0,2,1,3]");
    write_heads(w, "k", "perm=[0,2,3,1]");
    write_heads(w, "v", "perm=[0,2,1,3]");
    static const char *const nodes[][4] = {
        {"MatMul", "q,k", "scores", ""},
        {"Softmax", "scores", "weights", ""},
        {"MatMul", "weights,v", "mixed", ""},
        {"Transpose", "mixed", "by_position", "perm=[0,2,1,3]"},
        {"Reshape", "by_position,joined", "context", ""},
        {"MatMul", "context,out", "attended", ""},
        {"Add", "attended,x", "sum1", ""},
        {"LayerNormalization", "sum1,scale,bias", "middle", ""},
        {"MatMul", "middle,up", "wide", ""},
        {"Gelu", "wide", "active", ""},
        {"MatMul", "active,down", "narrow", ""},
        {"Add", "narrow,middle", "sum2", ""},
        {"LayerNormalization", "sum2,scale,bias", "y", ""},
    };
    for (size_t i = 0; i < sizeof nodes / sizeof *nodes; i++)
        onnx_node(w, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3]);
}

static void write_embedding(onnx_writer *w) {
    onnx_input(w, "x", AB_INT64, "batch,length");
    onnx_weights(w, "table", "50,32", 1);
    onnx_node(w, "Gather", "table,x", "lookup", "");
    onnx_node(w, "Softmax", "lookup", "y", "");
}

static void write_row_mixer(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,32");
    onnx_integers(w, "first_axis", "0");
    onnx_node(w, "ReduceMean", "x,first_axis", "batch_mean", "");
    onnx_node(w, "Sub", "x,batch_mean", "y", "");
}

static void write_max_pool(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,1,length");
    onnx_node(w, "GlobalMaxPool", "x", "y", "");
}

static void write_scaled(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,32");
    onnx_input(w, "scale", AB_FLOAT32, "1");
    onnx_node(w, "Mul", "x,scale", "y", "");
}

// The pairs are read twice, so that no back end can fuse them away.
static void write_pairwise(onnx_writer *w) {
    onnx_input(w, "x", AB_FLOAT32, "batch,length,2");
    onnx_integers(w, "last_axis", "2");
    onnx_node(w, "Transpose", "x", "t", "perm=[0,2,1]");
    onnx_node(w, "MatMul", "x,t", "pairs", "");
    onnx_node(w, "ReduceMax", "pairs,last_axis", "greatest", "");
    onnx_node(w, "ReduceMin", "pairs,last_axis", "least", "");
    onnx_node(w, "Sub", "greatest,least", "y", "");
}

static void write_deep_embedding(onnx_writer *w) {
    onnx_input(w, "x", AB_INT64, "batch,length");
    onnx_weights(w, "table", "50,32", 1);
    onnx_weights(w, "w", "32,32", 1);
    static const char *const nodes[][3] = {
        {"Gather", "table,x", "lookup"}, {"MatMul", "lookup,w", "a"}, {"MatMul", "a,w", "b"},
        {"MatMul", "b,w", "c"},          {"MatMul", "c,w", "d"},      {"MatMul", "d,w", "e"},
        {"MatMul", "e,w", "y"},
    };
    for (size_t i = 0; i < sizeof nodes / sizeof *nodes; i++)
        onnx_node(w, nodes[i][0], nodes[i][1], nodes[i][2], "");
}

static const struct {
    const char *name;
    void (*write)(onnx_writer *);
} models[MODEL_KINDS] = {
    [LINEAR] = {"Linear", write_linear},
    [MATMUL] = {"MatMul", write_matmul},
    [BATCHED_MATMUL] = {"batched MatMul", write_batched_matmul},
    [CONV] = {"Conv2d", write_conv},
    [LAYER_NORM] = {"LayerNorm", write_layer_norm},
    [GELU] = {"GELU", write_gelu},
    [SOFTMAX] = {"Softmax", write_softmax},
    [BLOCK] = {"transformer block", write_block},
    [EMBEDDING] = {"embedding", write_embedding},
    [ROW_MIXER] = {"row mixer", write_row_mixer},
    [MAX_POOL] = {"max pool", write_max_pool},
    [SCALED] = {"scaled", write_scaled},
    [PAIRWISE] = {"pairwise", write_pairwise},
    [DEEP_EMBEDDING] = {"deep embedding", write_deep_embedding},
};

const char *model_name(model_kind kind) {
    return models[kind].name;
}

onnx_message model_bytes(model_kind kind) {
    onnx_writer writer = {0};
    models[kind].write(&writer);
    onnx_output(&writer, "y");
    return onnx_finish(&writer, OPSET);
}

bool gpu_is_mock(void) {
    return strcmp(backend_name, "cpu") == 0;
}

void behave_as_a_gpu(ab_device *device) {
    device->info.unified_memory = device->info.computes_on_caller = false;
    device->info.prefers_buckets = true;
}

void set_slice_bytes(ab_device *device, size_t bytes) {
    device->info.slice_bytes = bytes;
}

ab_device *open_gpu_with(ab_device_options options) {
    ab_device *device;
    assert_ok(gpu_is_mock() ? ab_device_create(&mock_gpu_backend, 0, &options, &device)
                            : ab_device_open(backend_name, &options, &device));
    return device;
}

ab_device *open_gpu(size_t memory_limit) {
    return open_gpu_with(
        (ab_device_options){.size = sizeof(ab_device_options), .memory_limit = memory_limit, .lanes = 2});
}

ab_model *load_written(ab_device *device, onnx_writer *writer, const ab_model_options *options) {
    onnx_output(writer, "y");
    onnx_message file = onnx_finish(writer, OPSET);
    ab_model *model;
    ab_status status = ab_model_load_memory(device, file.bytes, file.size, options, &model);
    memset(file.bytes, 0xFF, file.size); // the model may not lean on them
    free(file.bytes);
    assert_ok(status);
    return model;
}

ab_model *load_model(ab_device *device, model_kind kind, const ab_model_options *options) {
    onnx_writer writer = {0};
    models[kind].write(&writer);
    return load_written(device, &writer, options);
}

ab_model *load_range(ab_device *device, const ab_model_options *options) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_INT64, "terms");
    onnx_integers(&writer, "zero", "0");
    onnx_integers(&writer, "one", "1");
    onnx_node(&writer, "ReduceSum", "x", "count", "");
    onnx_node(&writer, "Range", "zero,count,one", "y", "");
    return load_written(device, &writer, options);
}

ab_tensor *make_count(int64_t count) {
    ab_tensor *x;
    assert_ok(ab_tensor_create(AB_INT64, 1, (int64_t[]){1}, &x));
    memcpy(ab_tensor_data(x), &count, sizeof count);
    return x;
}

ab_stats stats_of(const ab_model *model) {
    ab_stats stats = AB_STATS_INIT;
    ab_model_stats(model, &stats);
    return stats;
}

ab_memory_stats memory_stats_of(ab_device *device, ab_memory memory) {
    ab_memory_stats stats = AB_MEMORY_STATS_INIT;
    ab_device_memory_stats(device, memory, &stats);
    return stats;
}

size_t heap_bytes(void) {
    return HEAP_BYTES();
}

size_t charged_beyond_buffers(ab_device *device) {
    return atomic_load_explicit(&device->budget.used, memory_order_relaxed) - // relaxed: it only counts
           memory_stats_of(device, AB_MEMORY_DEVICE).reserved -
           memory_stats_of(device, AB_MEMORY_PINNED).reserved;
}

ab_tensor *make_input(const ab_model *model, int64_t rows, int64_t length, uint64_t seed) {
    const ab_port *port = ab_model_input(model, 0);
    int64_t shape[AB_MAX_RANK] = {rows};
    for (int axis = 1; axis < port->rank; axis++)
        shape[axis] = port->shape[axis] < 0 ? length : port->shape[axis];
    ab_tensor *x;
    assert_ok(ab_tensor_create(port->dtype, port->rank, shape, &x));
    uint64_t state = (seed + 1) * 0x9E3779B97F4A7C15U;
    for (size_t i = 0; i < ab_tensor_bytes(x) / ab_dtype_size(port->dtype); i++) {
        if (port->dtype == AB_INT64)
            ((int64_t *)ab_tensor_data(x))[i] = (int64_t)((random_unit(&state) + 1) * 1000) % VOCABULARY;
        else
            ((float *)ab_tensor_data(x))[i] = random_unit(&state);
    }
    return x;
}

ab_status run_x(ab_model *model, ab_tensor *x, ab_tensor **y) {
    return ab_model_run(model, &(ab_input){"x", x}, 1, y, 1);
}

ab_status submit_x(ab_model *model, ab_tensor *x, const ab_submit_options *options, ab_future **future) {
    return ab_model_submit(model, &(ab_input){"x", x}, 1, NULL, 0, options, future);
}

bool same_bits(const ab_tensor *a, const ab_tensor *b) {
    return a && b && ab_tensor_bytes(a) == ab_tensor_bytes(b) &&
           memcmp(ab_tensor_data(a), ab_tensor_data(b), ab_tensor_bytes(a)) == 0;
}

ab_tensor *copy_to(ab_device *device, ab_memory memory, const ab_tensor *tensor) {
    ab_tensor *copy;
    assert_ok(ab_tensor_create_on(device, memory, ab_tensor_dtype(tensor), ab_tensor_rank(tensor),
                                  ab_tensor_shape(tensor), &copy));
    assert_ok(ab_tensor_copy(tensor, copy));
    return copy;
}

bool same_bits_anywhere(const ab_tensor *tensor, const ab_tensor *wanted) {
    ab_tensor *copy;
    assert_ok(
        ab_tensor_create(ab_tensor_dtype(tensor), ab_tensor_rank(tensor), ab_tensor_shape(tensor), &copy));
    assert_ok(ab_tensor_copy(tensor, copy));
    bool same = same_bits(copy, wanted);
    ab_tensor_release(copy);
    return same;
}

void release_each(ab_tensor *const *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        ab_tensor_release(tensors[i]);
}

// NOLINTBEGIN(concurrency-mt-unsafe): no model is open between tests
int forbid_packing(void **state) {
    (void)state;
    return setenv("ABREAST_NO_PACKING", "1", true);
}

int allow_packing(void **state) {
    (void)state;
    return unsetenv("ABREAST_NO_PACKING");
}
// NOLINTEND(concurrency-mt-unsafe)
