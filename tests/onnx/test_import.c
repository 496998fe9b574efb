// The importer on damaged bytes and with failing allocations: an error or a sound graph, and never a crash.
#include <inttypes.h>

#include "base/alloc.h"
#include "common/onnx_writer.h"
#include "device/backend.h"
#include "graph/build/verify.h"
#include "onnx/onnx.h"
#include "testing.h"

enum { MUTATIONS = 6000 };

// Something of every family, out of order in places.
static const char *const nodes[][4] = {
    {"Relu", "conv", "relu", ""},
    {"Conv", "x,w,b", "conv", "pads=[1,1,1,1] strides=[1,2]"},
    {"BatchNormalization", "relu,b,b,b,b", "bn", ""},
    {"MaxPool", "bn", "pool", "kernel_shape=[2,2] strides=[2,2] ceil_mode=1"},
    {"Pad", "pool,pads", "pad", ""},
    {"DepthToSpace", "pad", "wide", "blocksize=2"},
    {"GroupNormalization", "pool,b,b", "group", "num_groups=2"},
    {"ReduceL2", "group,last", "norms", "keepdims=0"},
    {"Shape", "norms", "shape", ""},
    {"Gather", "shape,zero", "rows", ""},
    {"Concat", "rows,last", "flat", "axis=0"},
    {"Reshape", "norms,flat", "matrix", ""},
    {"Slice", "matrix,zero,four,one", "cut", ""},
    {"Gemm", "cut,m,b", "gemm", "transB=1"},
    {"LayerNormalization", "gemm,b,b", "ln", "axis=-1"},
    {"Softplus", "ln", "soft", ""},
    {"Softmax", "soft", "p", "axis=0"},
    {"Trilu", "p", "tri", "upper=0"},
    {"ArgMax", "tri", "best", "axis=1"},
    {"GatherND", "m,best", "found", ""},
    {"Squeeze", "rows", "count", ""},
    {"Range", "zero,count,one", "range", ""},
    {"Unsqueeze", "range,one", "column", ""},
    {"Cast", "column", "real", "to=1"},
    {"Expand", "real,four", "spread", ""},
    {"Pow", "found,spread", "y", ""},
    {"ConvTranspose", "relu,w,b", "spread_out", "strides=[2,3] pads=[1,0,1,1] dilations=[2,1] group=2"},
    {"LpPool", "spread_out", "lp", "kernel_shape=[2,2] p=3"},
    {"Resize", "lp,,,four", "resized", "axes=[3]"},
    {"Attention", "resized,resized,resized", "attended", "is_causal=1"},
    {"SplitToSequence", "attended", "channels", "axis=1"},
    {"SequenceAt", "channels,one", "channel", ""},
    {"QuantizeLinear", "channel,b", "steps", "axis=3"},
    {"DequantizeLinear", "steps,b", "restored", "axis=3"},
    {"GridSample", "lp,grid", "sampled", "align_corners=1"},
    {"AffineGrid", "theta,image", "grid", ""},
    {"DFT", "signal", "spectrum", ""},
};

static onnx_message sample_model(void) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "batch,2,6,width");
    onnx_weights(&writer, "w", "4,2,3,3", 1);
    onnx_weights(&writer, "b", "4", 1);
    onnx_weights(&writer, "m", "4,4", 1);
    onnx_weights(&writer, "theta", "1,2,3", 1);
    onnx_weights(&writer, "signal", "1,3,2", 1);
    onnx_integers(&writer, "image", "1,1,2,3");
    onnx_integers(&writer, "pads", "0,0,1,-1,0,0,0,2");
    onnx_integers(&writer, "last", "-1");
    onnx_integers(&writer, "zero", "0");
    onnx_integers(&writer, "one", "1");
    onnx_integers(&writer, "four", "4");
    for (size_t i = 0; i < AB_COUNT_OF(nodes); i++)
        onnx_node(&writer, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3]);
    onnx_output(&writer, "y");
    onnx_output(&writer, "wide");
    return onnx_finish(&writer, 21);
}

static onnx_message classical_model(void) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "batch,2");
    onnx_node(&writer, "ai.onnx.ml.LabelEncoder", "x", "coded",
              "keys_floats=[2.0,1,3] values_floats=[4.0,5,6]");
    onnx_node(
        &writer, "ai.onnx.ml.TreeEnsembleClassifier", "coded", "label,scores",
        "nodes_treeids=[0,0,0] nodes_nodeids=[0,1,2] nodes_featureids=[1,0,0] nodes_values=[5.0,0,0] "
        "nodes_modes=[BRANCH_EQ,LEAF,LEAF] nodes_truenodeids=[1,0,0] nodes_falsenodeids=[2,0,0] "
        "nodes_missing_value_tracks_true=[1,0,0] class_treeids=[0,0] class_nodeids=[1,2] class_ids=[0,1] "
        "class_weights=[1.0,1] classlabels_strings=[no,yes]");
    onnx_node(
        &writer, "ai.onnx.ml.SVMClassifier", "scores", "winner,chances",
        "support_vectors=[1.0,0,0,1] vectors_per_class=[1,1] coefficients=[1.0,-1] rho=[0.5] prob_a=[-2.0] "
        "prob_b=[0.0] classlabels_ints=[3,4]");
    onnx_node(&writer, "ai.onnx.ml.ZipMap", "chances", "maps", "classlabels_int64s=[3,4]");
    onnx_output(&writer, "label");
    onnx_output(&writer, "maps");
    return onnx_finish(&writer, 21);
}

// Imports a copy of exactly that size, so that a sanitizer sees any read past its end.
static ab_status import(const unsigned char *bytes, size_t size) {
    unsigned char *copy = size > 0 ? malloc(size) : NULL;
    if (copy)
        memcpy(copy, bytes, size);
    ab_graph *graph = NULL;
    ab_status status = ab_graph_create(ab_cpu_evaluate, &graph);
    if (status == AB_OK)
        status = ab_onnx_import_memory(copy, size, &(ab_examples){0}, graph);
    if (status == AB_OK)
        status = ab_graph_verify(graph);
    ab_graph_destroy(graph);
    free(copy);
    return status;
}

static void every_truncation_is_named(void **state) {
    (void)state;
    onnx_message model = sample_model();
    assert_ok(import(model.bytes, model.size));
    assert_fails(import(model.bytes, 0), AB_INVALID_MODEL, "empty");
    for (size_t size = 1; size < model.size; size++)
        assert_fails(import(model.bytes, size), AB_INVALID_MODEL, "truncated");
    free(model.bytes);
}

static size_t draw(uint64_t *random, size_t count) {
    random_unit(random);
    return (size_t)(*random >> 33) % count;
}

static void mutate(onnx_message model) {
    uint64_t random = 7041;
    print_message("seed %" PRIu64 "\n", random);
    int accepted = 0;
    for (int i = 0; i < MUTATIONS; i++) {
        // Small changes keep more of the structure, and so reach the operators.
        unsigned char *first = &model.bytes[draw(&random, model.size)], first_was = *first;
        *first = (unsigned char)(i % 2 ? draw(&random, 256) : first_was + draw(&random, 5) - 2);
        unsigned char *second = &model.bytes[draw(&random, model.size)], second_was = *second;
        *second ^= i % 3 == 0;
        ab_status status = import(model.bytes, model.size);
        require(status == AB_OK || status == AB_INVALID_MODEL || status == AB_UNSUPPORTED, "mutation %d: %s",
                i, ab_error_message());
        accepted += status == AB_OK;
        *second = second_was;
        *first = first_was;
    }
    assert_in_range(accepted, 1, MUTATIONS - 1);
    free(model.bytes);
}

static void mutations_are_refused_or_sound(void **state) {
    (void)state;
    mutate(sample_model());
    mutate(classical_model());
}

static void fail_each_allocation(onnx_message model) {
    for (int persistent = 0; persistent < 2; persistent++) {
        bool fired = true;
        for (long nth = 1; fired; nth++) {
            ab_fault_arm(nth, persistent);
            ab_status status = import(model.bytes, model.size);
            fired = ab_fault_fired();
            ab_fault_arm(0, false);
            require(status == (fired ? AB_OUT_OF_MEMORY : AB_OK), "allocation %ld: %s", nth,
                    ab_error_message());
        }
    }
    free(model.bytes);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    fail_each_allocation(sample_model());
    fail_each_allocation(classical_model());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_truncation_is_named),
        cmocka_unit_test(mutations_are_refused_or_sound),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
