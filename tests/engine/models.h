// The small models that the engine's tests run, and seeded requests for them.
#ifndef AB_TESTS_ENGINE_MODELS_H
#define AB_TESTS_ENGINE_MODELS_H

#include <abreast/abreast.h>

#include "common/onnx_writer.h"
#include "device/chosen_backend.h"

// Each has an input "x", whose first axis is the batch, and one output.
typedef enum model_kind {
    LINEAR,
    MATMUL,
    BATCHED_MATMUL,
    CONV,
    LAYER_NORM,
    GELU,
    SOFTMAX,
    BLOCK,          // a transformer encoder layer, with a dynamic length
    EMBEDDING,      // x holds ids below VOCABULARY, with a dynamic length
    ROW_MIXER,      // subtracts the batch's mean
    MAX_POOL,       // the greatest along a dynamic length
    SCALED,         // has a second input, "scale", with no batch axis
    PAIRWISE,       // has activations that grow with the square of a dynamic length, and small ports
    DEEP_EMBEDDING, // EMBEDDING with many more steps
    MODEL_KINDS
} model_kind;

// How long a test waits for what must happen, before it fails.
#define PATIENCE AB_MILLISECONDS(60000)

enum { VOCABULARY = 50, WIDTH = 32, DEFAULT_LENGTH = 8 };

// The chosen back end's device, or for "cpu" the mock GPU. The second has two lanes.
ab_device *open_gpu_with(ab_device_options options);
ab_device *open_gpu(size_t memory_limit);
bool gpu_is_mock(void);
// Has the engine stage, round and schedule a new private device's batches as it would a GPU's.
void behave_as_a_gpu(ab_device *device);
// For a private device with nothing in flight. Tiny slices make small requests count as large.
void set_slice_bytes(ab_device *device, size_t bytes);

const char *model_name(model_kind kind);
onnx_message model_bytes(model_kind kind);
ab_model *load_model(ab_device *device, model_kind kind, const ab_model_options *options);
// Gives the writer's graph the output "y", and loads it.
ab_model *load_written(ab_device *device, onnx_writer *writer, const ab_model_options *options);

// Its output counts up to the sum of its input, so it has two segments. `make_count` gives it an input.
ab_model *load_range(ab_device *device, const ab_model_options *options);
ab_tensor *make_count(int64_t count);

ab_stats stats_of(const ab_model *model);
ab_memory_stats memory_stats_of(ab_device *device, ab_memory memory);
// 0 under a sanitizer, which has its own check for leaks.
size_t heap_bytes(void);
// What the budget holds besides the device's buffers, which is outputs in flight. No buffer may come or go
// meanwhile.
size_t charged_beyond_buffers(ab_device *device);

// A value for "x" that depends on `seed`, with `length` for any dynamic axis after the first.
ab_tensor *make_input(const ab_model *model, int64_t rows, int64_t length, uint64_t seed);

// These are for models whose only input is "x", and may be called from any thread.
ab_status run_x(ab_model *model, ab_tensor *x, ab_tensor **y);
ab_status submit_x(ab_model *model, ab_tensor *x, const ab_submit_options *options, ab_future **future);
bool same_bits(const ab_tensor *a, const ab_tensor *b);

ab_tensor *copy_to(ab_device *device, ab_memory memory, const ab_tensor *tensor);
// As `same_bits`, for a first tensor in any memory.
bool same_bits_anywhere(const ab_tensor *tensor, const ab_tensor *wanted);

// A test whose models are loaded without a packed body, so that `pad` and unequal lengths have their say.
#define WITHOUT_PACKING(test) cmocka_unit_test_setup_teardown(test, forbid_packing, allow_packing)
int forbid_packing(void **state);
int allow_packing(void **state);

#define release_tensors(...)                                                                                 \
    release_each((ab_tensor *[]){__VA_ARGS__}, sizeof((ab_tensor *[]){__VA_ARGS__}) / sizeof(ab_tensor *))
void release_each(ab_tensor *const *tensors, size_t count);

#endif
