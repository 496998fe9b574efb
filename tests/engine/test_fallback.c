// Models with parts that a GPU lacks, and with loops, against the same models on the CPU. The argument "cpu"
// stands for the mock GPU.
#include "testing.h"

#include <math.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "device/lifetime/create.h"
#include "device/memory/copier.h"
#include "device/mock_gpu.h"
#include "engine/api/model.h"
#include "engine/models.h"

enum { LENGTH = 4, SCORES = 32 };

// Two products, with a scatter at the ids and a sort between them. So the device checks the ids against
// VOCABULARY, and then the host does against SCORES.
static onnx_message ranker(void) {
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_INT64, "batch,4");
    onnx_weights(&writer, "table", "50,64", 1);
    onnx_weights(&writer, "in", "64,32", 1);
    onnx_weights(&writer, "out", "3,64", 1);
    onnx_integers(&writer, "one", "1");
    onnx_integers(&writer, "two", "2");
    onnx_integers(&writer, "three", "3");
    onnx_node(&writer, "Gather", "table,x", "embedded", "");
    onnx_node(&writer, "ReduceMax", "embedded,one", "pooled", "keepdims=0");
    onnx_node(&writer, "ReduceMax", "embedded,two", "peaks", "keepdims=0");
    onnx_node(&writer, "MatMul", "pooled,in", "scores", "");
    onnx_node(&writer, "ScatterElements", "scores,x,peaks", "marked", "axis=1");
    onnx_node(&writer, "Abs", "marked", "sizes", "");
    onnx_node(&writer, "TopK", "sizes,three", "best,places", "");
    onnx_node(&writer, "MatMul", "best,out", "y", "");
    onnx_output(&writer, "y");
    return onnx_finish(&writer, 18);
}

// As many iterations as the first row's first id. Each adds to a state the two greatest of its elements,
// times a matrix, and lists the state's greatest.
static onnx_message grower(void) {
    onnx_writer writer = {0}, body = {0};
    onnx_input(&body, "i", AB_INT64, "");
    onnx_input(&body, "go", AB_BOOL, "");
    onnx_input(&body, "state", AB_FLOAT32, "n");
    onnx_node(&body, "TopK", "state,two", "best,places", "");
    onnx_node(&body, "MatMul", "best,turn", "more", "");
    onnx_node(&body, "Concat", "state,more", "longer", "axis=0");
    onnx_output(&body, "go");
    onnx_output(&body, "longer");
    onnx_output(&body, "best");
    onnx_input(&writer, "x", AB_INT64, "batch,4");
    onnx_weights(&writer, "first", "3", 1);
    onnx_weights(&writer, "turn", "2,2", 1);
    onnx_integers(&writer, "zero", "0");
    onnx_integers(&writer, "two", "2");
    onnx_integers(&writer, "flat", "-1");
    onnx_node(&writer, "Reshape", "x,flat", "ids", "");
    onnx_node(&writer, "Gather", "ids,zero", "count", "");
    onnx_loop(&writer, "count,,first", "last,list", &body);
    onnx_node(&writer, "Reshape", "list,flat", "entries", "");
    onnx_node(&writer, "Concat", "last,entries", "y", "axis=0");
    onnx_output(&writer, "y");
    return onnx_finish(&writer, 18);
}

static onnx_message (*const kinds[])(void) = {ranker, grower};

static ab_status try_load(ab_device *device, onnx_message file, ab_model **model) {
    ab_status status = ab_model_load_memory(device, file.bytes, file.size, NULL, model);
    free(file.bytes);
    return status;
}

static const ab_backend *real_gpu(void) {
    return strcmp(backend_name, "cuda") == 0 ? &ab_cuda_backend : &ab_vulkan_backend;
}

// A real GPU has some of what these models are meant to leave to the CPU, so it is made to lack that.
static bool supported_by_the_mock_too(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    return real_gpu()->supports(primitive, dtype, widths) &&
           mock_gpu_backend.supports(primitive, dtype, widths);
}

static ab_device *open_lacking_gpu(size_t memory_limit) {
    static ab_backend lacking;
    if (gpu_is_mock())
        return open_gpu(memory_limit);
    if (!lacking.supports) {
        lacking = *real_gpu();
        lacking.supports = supported_by_the_mock_too;
    }
    ab_device *device;
    ab_device_options options = {.size = sizeof options, .memory_limit = memory_limit, .lanes = 2};
    assert_ok(ab_device_create(&lacking, 0, &options, &device));
    return device;
}

typedef struct pair {
    ab_model *model, *reference;
} pair;

static pair load_pair(onnx_message (*kind)(void), size_t memory_limit) {
    ab_device *gpu = open_lacking_gpu(memory_limit), *cpu;
    pair made;
    assert_ok(ab_device_open("cpu", NULL, &cpu));
    assert_ok(try_load(gpu, kind(), &made.model));
    assert_ok(try_load(cpu, kind(), &made.reference));
    ab_device_release(gpu);
    ab_device_release(cpu);
    return made;
}

static void release_pair(pair both) {
    ab_model_release(both.model);
    ab_model_release(both.reference);
}

// All but the first are valid.
static ab_tensor *ids(int64_t rows, int64_t first) {
    ab_tensor *x;
    assert_ok(ab_tensor_create(AB_INT64, 2, (int64_t[]){rows, LENGTH}, &x));
    int64_t *elements = ab_tensor_data(x);
    for (int64_t i = 0; i < rows * LENGTH; i++)
        elements[i] = i == 0 ? first : (first + 29 * i) % SCORES;
    return x;
}

static bool is_right(pair both, ab_tensor *x, const ab_tensor *y) {
    ab_tensor *wanted = NULL;
    bool right = run_x(both.reference, x, &wanted) == AB_OK && y->bytes == wanted->bytes;
    for (size_t i = 0; right && i < y->bytes / sizeof(float); i++) {
        float a = ((const float *)ab_tensor_data(y))[i], b = ((const float *)ab_tensor_data(wanted))[i];
        right = fabsf(a - b) <= 1e-4F * (1 + fabsf(b));
    }
    ab_tensor_release(wanted);
    return right;
}

static void run_and_check(pair both, int64_t rows, int64_t first) {
    ab_tensor *x = ids(rows, first), *y = NULL;
    assert_ok(run_x(both.model, x, &y));
    assert_true(is_right(both, x, y));
    release_tensors(x, y);
}

static void the_report_shows_what_runs_where(void **state) {
    (void)state;
    pair both = load_pair(ranker, 0);
    const char *report = ab_model_report(both.model);
    assert_non_null(strstr(report, "segments  3, 1 of them on the CPU\n"));
    assert_non_null(strstr(report, "fallback  3 more on the CPU, with 0.0 MB of weights: 1 elementwise, "
                                   "1 scatter, 1 sort\n"));
    assert_non_null(strstr(report, "on the CPU  # marked"));
    assert_null(strstr(report, "on the CPU  # scores"));
    assert_null(strstr(ab_model_report(both.reference), "on the CPU"));
    assert_true(ab_model_batchable(both.model));
    release_pair(both);
}

// A recurrent layer's weights for the input go into a product, and those for the state stay with the layer.
static void each_weight_is_held_only_where_it_is_used(void **state) {
    (void)state;
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "time,batch,64");
    onnx_weights(&writer, "w", "1,256,64", 1);
    onnx_weights(&writer, "r", "1,256,256", 1);
    onnx_node(&writer, "RNN", "x,w,r", "y", "hidden_size=256");
    onnx_output(&writer, "y");
    ab_device *device = open_lacking_gpu(0);
    ab_model *model;
    assert_ok(try_load(device, onnx_finish(&writer, 18), &model));
    const size_t input_bytes = sizeof(float[256][64]), state_bytes = sizeof(float[256][256]);
    assert_in_range(model->replicas->instance->weights.memory.size, input_bytes, input_bytes + 4096);
    assert_in_range(model->replicas->instance->host_weights.memory.size, state_bytes, state_bytes + 4096);
    ab_model_release(model);
    ab_device_release(device);
}

// Repeats make executables, and growing sizes move the buffers under them. The two models share the lanes.
static void sizes_come_and_go(void **state) {
    (void)state;
    static const int64_t rows[] = {3, 3, 3, 0, 1, 9, 3, 3, 300, 9, 9, 3};
    pair ranking = load_pair(ranker, 0), growing = load_pair(grower, 0);
    ab_model_release(growing.model);
    assert_ok(try_load(ranking.model->device, grower(), &growing.model));
    long executables = mock_gpu_count().executables_launched;
    for (size_t i = 0; i < AB_COUNT_OF(rows); i++) {
        run_and_check(ranking, rows[i], (int64_t)i);
        run_and_check(growing, 1, rows[i]);
    }
    assert_true(!gpu_is_mock() || mock_gpu_count().executables_launched > executables);
    release_pair(ranking);
    release_pair(growing);
}

static void warming_up_plans_every_segment(void **state) {
    (void)state;
    pair both = load_pair(ranker, 0);
    ab_tensor *x = ids(100, 0);
    assert_ok(ab_model_warmup(both.model, &(ab_input){"x", x}, 1));
    size_t plans = both.model->replicas->instance->plans.count;
    run_and_check(both, 100, 0);
    assert_int_equal(both.model->replicas->instance->plans.count, plans);
    ab_tensor_release(x);
    release_pair(both);
}

static void only_what_the_host_made_is_uploaded_after_the_inputs(void **state) {
    (void)state;
    if (!gpu_is_mock())
        skip();
    pair both = load_pair(ranker, 0);
    mock_gpu_counts before = mock_gpu_count();
    run_and_check(both, 8, 0);
    mock_gpu_counts after = mock_gpu_count();
    assert_int_equal(after.launches - before.launches, 2);
    const size_t row_bytes = sizeof(int64_t[LENGTH]) + sizeof(float[SCORES]) + sizeof(int64_t[3]);
    assert_int_equal(after.uploaded_bytes - before.uploaded_bytes, 8 * row_bytes);
    release_pair(both);
}

static void tensors_may_lie_on_the_device(void **state) {
    (void)state;
    pair both = load_pair(ranker, 0);
    ab_stream stream;
    ab_tensor *x = ids(2, 5), *far, *y = NULL;
    ab_future *future;
    assert_ok(ab_stream_default(both.model->device, &stream));
    assert_ok(ab_tensor_create_on_stream(stream, AB_MEMORY_DEVICE, AB_INT64, 2, x->shape, &far));
    assert_ok(ab_device_copy(both.model->device, &(ab_transfer){x->place, far->place, x->bytes}));
    assert_ok(run_x(both.model, far, &y));
    assert_true(is_right(both, x, y));
    assert_fails(ab_model_enqueue(both.model, stream, &(ab_input){"x", far}, 1, &y, 1, NULL, &future),
                 AB_UNSUPPORTED, "a part of it runs on the CPU");
    release_tensors(x, far, y);
    release_pair(both);
}

static void a_profile_has_the_steps_of_both_sides(void **state) {
    (void)state;
    pair both = load_pair(ranker, 0);
    ab_tensor *x = ids(2, 5);
    ab_profile *profile;
    assert_ok(ab_model_profile(both.model, &(ab_input){"x", x}, 1, 2, &profile));
    int sorts = 0, products = 0;
    for (size_t i = 0; ab_profile_step(profile, i); i++) {
        sorts += strcmp(ab_profile_step(profile, i)->kind, "sort") == 0;
        products += strcmp(ab_profile_step(profile, i)->kind, "matmul") == 0;
    }
    assert_int_equal(sorts, 1);
    assert_int_equal(products, 2);
    ab_profile_release(profile);
    ab_tensor_release(x);
    release_pair(both);
}

// With the lanes borrowed, all the requests gather in one batch.
static void a_bad_index_on_either_side_fails_its_own_request(void **state) {
    (void)state;
    static const int64_t firsts[] = {1, VOCABULARY, 2, SCORES, 3, 4, 5, 6, 7}; // a bucket has a spare row
    pair both = load_pair(ranker, 0);
    ab_scheduler *scheduler = both.model->replicas->scheduler;
    ab_lane *lanes[] = {ab_scheduler_borrow(scheduler, 0), ab_scheduler_borrow(scheduler, 1)};
    ab_tensor *inputs[AB_COUNT_OF(firsts)];
    ab_future *futures[AB_COUNT_OF(firsts)];
    for (size_t i = 0; i < AB_COUNT_OF(firsts); i++) {
        inputs[i] = ids(1, firsts[i]);
        assert_ok(submit_x(both.model, inputs[i], NULL, &futures[i]));
    }
    ab_scheduler_give_back(scheduler, lanes[0]);
    for (size_t i = 0; i < AB_COUNT_OF(firsts); i++) {
        if (firsts[i] < SCORES) {
            assert_ok(ab_future_status(futures[i]));
            assert_true(is_right(both, inputs[i], ab_future_output(futures[i], 0)));
        } else {
            assert_fails(ab_future_status(futures[i]), AB_INVALID_ARGUMENT,
                         firsts[i] == VOCABULARY ? "node 'embedded' has 50" : "node 'marked' has 32");
        }
        ab_future_release(futures[i]);
    }
    ab_scheduler_give_back(scheduler, lanes[1]);
    ab_stats stats = {.size = sizeof stats};
    ab_model_stats(both.model, &stats);
    assert_in_range(stats.batches, 1, AB_COUNT_OF(firsts) / 2);
    release_each(inputs, AB_COUNT_OF(inputs));
    release_pair(both);
}

enum { CLIENTS = 6, RUNS = 24 };

typedef struct client {
    pthread_t thread;
    pair both;
    ab_tensor **inputs;
    int number, right;
} client;

static void *client_main(void *argument) {
    client *self = argument;
    for (int i = 0; i < RUNS; i++) {
        ab_tensor *x = self->inputs[(i + 5 * self->number) % RUNS], *y = NULL;
        self->right += run_x(self->both.model, x, &y) == AB_OK && is_right(self->both, x, y);
        ab_tensor_release(y);
    }
    return NULL;
}

static void threads_get_their_own_answers_while_plans_are_dropped(void **state) {
    (void)state;
    ab_tensor *inputs[RUNS];
    for (int i = 0; i < RUNS; i++)
        inputs[i] = ids(1 + i % 3, i);
    for (size_t kind = 0; kind < AB_COUNT_OF(kinds); kind++) {
        pair both = load_pair(kinds[kind], 0);
        both.model->replicas->instance->plans.capacity = 8;
        client clients[CLIENTS];
        for (int i = 0; i < CLIENTS; i++) {
            clients[i] = (client){.both = both, .inputs = inputs, .number = i};
            assert_int_equal(pthread_create(&clients[i].thread, NULL, client_main, &clients[i]), 0);
        }
        for (int i = 0; i < CLIENTS; i++)
            pthread_join(clients[i].thread, NULL);
        for (int i = 0; i < CLIENTS; i++)
            assert_int_equal(clients[i].right, RUNS);
        release_pair(both);
    }
    release_each(inputs, RUNS);
}

// The ranker could run in slices, but its output alone is too large.
static void a_request_past_the_memory_limit_fails_alone(void **state) {
    (void)state;
    static const int64_t rows[] = {5000, 1}, firsts[] = {0, 100000};
    for (size_t kind = 0; kind < AB_COUNT_OF(kinds); kind++) {
        pair both = load_pair(kinds[kind], kinds[kind] == ranker ? 1 << 20 : 1 << 14);
        ab_tensor *large = ids(rows[kind], firsts[kind]), *y = NULL;
        assert_fails(run_x(both.model, large, &y), AB_OUT_OF_MEMORY, "memory_limit");
        run_and_check(both, 2, 7);
        ab_tensor_release(large);
        release_pair(both);
    }
}

// Whether the fault was reached.
static bool fail_nth(onnx_message (*kind)(void), pair both, long nth, bool while_loading) {
    ab_device *device = open_lacking_gpu(0);
    ab_tensor *x = ids(2, 2), *y = NULL;
    onnx_message file = kind();
    ab_fault_arm(while_loading ? nth : 0, nth % 2);
    ab_status status = try_load(device, file, &both.model);
    if (!while_loading) {
        ab_fault_arm(nth, nth % 2);
        status = run_x(both.model, x, &y);
    }
    bool fired = ab_fault_fired();
    ab_fault_arm(0, false);
    assert_true(status == AB_OK || (fired && !y));
    assert_true(!y || is_right(both, x, y));
    if (both.model)
        run_and_check(both, 2, 2);
    release_tensors(x, y);
    ab_model_release(both.model);
    ab_device_release(device);
    return fired;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (size_t kind = 0; kind < AB_COUNT_OF(kinds); kind++) {
        pair both = load_pair(kinds[kind], 0);
        for (int while_loading = 0; while_loading < 2; while_loading++) {
            long nth = 1;
            while (fail_nth(kinds[kind], both, nth, while_loading))
                nth++;
            assert_true(nth > 20);
        }
        release_pair(both);
    }
}

// The child has a replacement for the model that is on the CPU, and can only let go of the one on the GPU.
static void a_forked_child_runs_only_what_is_wholly_on_the_cpu(void **state) {
    (void)state;
    if (AB_SANITIZED)
        skip(); // their runtimes do not survive a fork while other threads are inside them
    pair both = load_pair(grower, 0);
    ab_tensor *x = ids(1, 3), *y = NULL, *none = NULL;
    assert_ok(run_x(both.model, x, &y));
    pid_t child = fork();
    if (child == 0) {
        bool as_expected = run_x(both.model, x, &none) == AB_UNAVAILABLE && is_right(both, x, y);
        ab_model_release(both.model);
        _exit(!as_expected);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    release_tensors(x, y);
    release_pair(both);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_report_shows_what_runs_where),
        cmocka_unit_test(each_weight_is_held_only_where_it_is_used),
        cmocka_unit_test(sizes_come_and_go),
        cmocka_unit_test(warming_up_plans_every_segment),
        cmocka_unit_test(only_what_the_host_made_is_uploaded_after_the_inputs),
        cmocka_unit_test(tensors_may_lie_on_the_device),
        cmocka_unit_test(a_profile_has_the_steps_of_both_sides),
        cmocka_unit_test(a_bad_index_on_either_side_fails_its_own_request),
        cmocka_unit_test(threads_get_their_own_answers_while_plans_are_dropped),
        cmocka_unit_test(a_request_past_the_memory_limit_fails_alone),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_forked_child_runs_only_what_is_wholly_on_the_cpu),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
