// A "ragged" size is no multiple of a vector or a tile. The other sizes lie on each side of the thresholds by
// which the back ends select kernels.
#include "check/cases.h"

// clang-format off
#define INPUT(name, dims) {CLI_INPUT, name, dims}
#define INDICES(name, dims) {CLI_INDICES, name, dims}
#define WEIGHTS(name, dims) {CLI_WEIGHTS, name, dims}
#define CONSTANT(name, elements) {CLI_CONSTANT, name, elements}

#define UNARY(name, op_type, dims, attributes) {name, {INPUT("x", dims)}, {{op_type, "x", "y", attributes}}, {"y"}}
#define ALONG(name, op_type, dims, axes, attributes) \
    {name, {INPUT("x", dims), CONSTANT("axes", axes)}, {{op_type, "x,axes", "y", attributes}}, {"y"}}
#define LINEAR(name, m, k, n, activation) \
    {name, {INPUT("x", #m "," #k), WEIGHTS("w", #k "," #n), WEIGHTS("b", #n), INPUT("residual", #m "," #n)}, \
     {{"Gemm", "x,w,b", "p", ""}, {"Add", "p,residual", "s", ""}, {activation, "s", "y", ""}}, {"y"}}
#define CONV(name, image, filters, outputs, attributes) \
    {name, {INPUT("x", image), WEIGHTS("w", #outputs "," filters), WEIGHTS("b", #outputs)}, \
     {{"Conv", "x,w,b", "c", attributes}, {"Relu", "c", "y", ""}}, {"y"}}
#define ATTENTION(name, queries, keys, attributes) \
    {name, {INPUT("q", queries), INPUT("k", keys), INPUT("v", keys)}, {{"Attention", "q,k,v", "y", attributes}}, {"y"}}
#define NORM(name, rows, width) \
    {name, {INPUT("x", #rows "," #width), WEIGHTS("scale", #width), WEIGHTS("b", #width)}, \
     {{"LayerNormalization", "x,scale,b", "y", ""}}, {"y"}}

const cli_case ab_cli_cases[] = {
    UNARY("copy, transposed", "Transpose", "3,37,70", "perm=[2,0,1]"),
    {"copy, concatenated", {INPUT("a", "5,64"), INPUT("b", "5,19")}, {{"Concat", "a,b", "y", "axis=1"}}, {"y"}},
    {"elementwise, vectors", {INPUT("a", "33,64"), INPUT("b", "33,64")},
     {{"Mul", "a,b", "p", ""}, {"Erf", "p", "e", ""}, {"Exp", "a", "g", ""}, {"Div", "e,g", "y", ""}}, {"y"}},
    {"elementwise, broadcast", {INPUT("a", "3,17,43"), INPUT("b", "17,1"), INDICES("i", "43")},
     {{"Mul", "i,i", "n", ""}, {"Greater", "n,i", "c", ""}, {"Tanh", "a", "t", ""}, {"Where", "c,t,b", "y", ""}},
     {"y", "n"}},

    LINEAR("matmul, one row", 1, 520, 131, "Sigmoid"),
    LINEAR("matmul, few columns", 70, 45, 3, "Tanh"),
    LINEAR("matmul, ragged", 67, 83, 131, "Gelu"),
    LINEAR("matmul, long sums", 24, 2048, 64, "Relu"),
    LINEAR("matmul, many tiles", 1100, 72, 776, "Relu"),
    {"matmul, batched", {INPUT("a", "3,33,21"), INPUT("b", "3,21,70")}, {{"MatMul", "a,b", "y", ""}}, {"y"}},

    CONV("conv, 3 x 3", "2,32,19,23", "32,3,3", 40, "pads=[1,1,1,1]"),
    CONV("conv, strided and ragged", "1,3,37,41", "3,7,7", 21, "pads=[3,3,3,3] strides=[2,2]"),
    CONV("conv, few filters", "1,12,17,13", "12,3,3", 3, "dilations=[2,2]"),
    CONV("conv, pointwise", "2,24,9,11", "24,1,1", 72, ""),
    CONV("conv, depthwise", "2,40,15,13", "1,3,3", 40, "group=40 pads=[1,1,1,1]"),
    CONV("conv, grouped", "1,18,11,14", "6,3,3", 15, "group=3 strides=[2,1]"),

    UNARY("pool, maximum", "MaxPool", "2,16,21,19", "kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1]"),
    UNARY("pool, ragged average", "AveragePool", "1,5,14,17", "kernel_shape=[3,2] pads=[1,0,1,1]"),

    {"attention, masked", {INPUT("q", "2,3,45,24"), INPUT("k", "2,3,77,24"), INPUT("v", "2,3,77,24"),
                           INPUT("mask", "2,1,45,77")}, {{"Attention", "q,k,v,mask", "y", ""}}, {"y"}},
    ATTENTION("attention, causal", "1,2,131,64", "1,2,131,64", "is_causal=1"),
    ATTENTION("attention, one query", "1,4,1,128", "1,2,300,128", ""),
    // Where the back end has paged attention, these ports' names and dynamic axes lead to it.
    {"attention, KV cache", {INPUT("x", "batch,tokens,64"), INPUT("past_key_values.0.key", "batch,2,past,32"),
                             INPUT("past_key_values.0.value", "batch,2,past,32")},
     {{"Tanh", "x", "k", ""}, {"Neg", "x", "v", ""},
      {"Attention", "x,k,v,,past_key_values.0.key,past_key_values.0.value", "y,present.0.key,present.0.value",
       "q_num_heads=2 kv_num_heads=2 is_causal=1"}},
     {"y", "present.0.key", "present.0.value"}},

    NORM("norm, vectors", 37, 384),
    NORM("norm, long and ragged", 3, 2051),
    {"norm, root mean square", {INPUT("x", "9,72"), INPUT("residual", "9,72"), WEIGHTS("scale", "72")},
     {{"Add", "x,residual", "s", ""}, {"RMSNormalization", "s,scale", "y", ""}}, {"y"}},
    UNARY("softmax, vectors", "Softmax", "37,64", ""),
    UNARY("softmax, long and ragged", "LogSoftmax", "3,5003", ""),

    ALONG("reduce, rows", "ReduceMean", "37,136", "1", ""),
    ALONG("reduce, columns", "ReduceMax", "5,67,19", "1", ""),
    ALONG("reduce, several passes", "ReduceL2", "2,40001", "1", ""),
    {"reduce, also integers", {INPUT("x", "9,5"), INDICES("i", "9,301"), CONSTANT("axes", "1")},
     {{"ReduceProd", "x,axes", "y", ""}, {"ReduceSum", "i,axes", "n", ""}}, {"y", "n"}},
    UNARY("reduce, index of maximum", "ArgMax", "11,301", "axis=1"),
    ALONG("scan, several passes", "CumSum", "3,2501", "1", ""),
    {"scan, also integers", {INPUT("x", "5,77"), INDICES("i", "5,77"), CONSTANT("axis", "1")},
     {{"CumSum", "x,axis", "y", "reverse=1"}, {"CumSum", "i,axis", "n", "exclusive=1"}}, {"y", "n"}},

    {"gather, rows", {WEIGHTS("table", "7,72"), INDICES("i", "3,19")}, {{"Gather", "table,i", "y", ""}}, {"y"}},
    {"gather, elements", {INPUT("x", "13,7"), INDICES("i", "13,29")}, {{"GatherElements", "x,i", "y", "axis=1"}}, {"y"}},
    {"scatter", {INPUT("x", "13,7"), INDICES("i", "13,5"), INPUT("updates", "13,5")},
     {{"ScatterElements", "x,i,updates", "y", "axis=1 reduction=max"}}, {"y"}},
    {"sort, short", {INPUT("x", "5,77"), CONSTANT("k", "9")}, {{"TopK", "x,k", "y,i", ""}}, {"y", "i"}},
    {"sort, long", {INPUT("x", "2,9001"), CONSTANT("k", "3000")}, {{"TopK", "x,k", "y,i", ""}}, {"y", "i"}},
    {"recurrent, LSTM", {INPUT("x", "7,3,20"), WEIGHTS("w", "1,148,20"), WEIGHTS("r", "1,148,37")},
     {{"LSTM", "x,w,r", "y", "hidden_size=37"}}, {"y"}},
    {"recurrent, GRU", {INPUT("x", "5,2,16"), WEIGHTS("w", "2,192,16"), WEIGHTS("r", "2,192,64")},
     {{"GRU", "x,w,r", "y", "hidden_size=64 direction=bidirectional linear_before_reset=1"}}, {"y"}},
};
const size_t ab_cli_case_count = sizeof ab_cli_cases / sizeof *ab_cli_cases;

const cli_case ab_cli_threaded_case = {
    "threads", {INPUT("x", "batch,64"), WEIGHTS("up", "64,128"), WEIGHTS("down", "128,64"), WEIGHTS("scale", "64")},
    {{"MatMul", "x,up", "wide", ""}, {"Gelu", "wide", "active", ""}, {"MatMul", "active,down", "narrow", ""},
     {"Add", "narrow,x", "sum", ""}, {"LayerNormalization", "sum,scale", "y", ""}},
    {"y"}};
// clang-format on
