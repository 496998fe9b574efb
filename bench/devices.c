// One model on one and on eight mock GPUs, and then on eight of which one is lost midway. A mock GPU runs one
// batch at a time, and sleeps for the time that a fixed cost and a cost for each row give. So this measures
// the routing and the batching, and nothing about a real GPU. Usage: bench_devices [LAUNCH_US ROW_US]
#include <abreast/abreast.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "common/onnx_writer.h"
#include "device/lifetime/create.h"
#include "device/lifetime/group.h"
#include "device/mock_gpu.h"
#include "os/system.h"

enum { GPUS = 8, MOST_CALLERS = 512, ROW_BYTES = 4 * sizeof(float) };
#define WARM_UP AB_MILLISECONDS(500)
#define MEASURED AB_MILLISECONDS(2000)

typedef struct gpu {
    ab_driver *driver;
    _Atomic(ab_time) busy_until; // relaxed, as are the next two: none of them publishes anything
    atomic_bool is_lost;
    atomic_long rows_at_loss; // of the launches that the loss has failed
} gpu;

static gpu gpus[GPUS];
static int64_t launch_ns = 2000000, row_ns = 500000;

static void check(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "%s failed. %s\n", what, ab_error_message());
        _Exit(EXIT_FAILURE);
    }
}

static gpu *gpu_of(const ab_driver *driver) {
    gpu *found = gpus;
    while (found->driver != driver)
        found++;
    return found;
}

static ab_status health(ab_driver *driver) {
    return atomic_load_explicit(&gpu_of(driver)->is_lost, memory_order_relaxed)
               ? AB_FAIL(AB_DEVICE_ERROR, "the mock GPU is lost")
               : AB_OK;
}

static ab_status launch(ab_driver *driver, ab_backend_stream *stream, const ab_launch *work) {
    gpu *self = gpu_of(driver);
    long rows = 0;
    for (size_t i = 0; i < work->upload_count; i++)
        rows += (long)(work->uploads[i].bytes / ROW_BYTES);
    ab_time now = ab_clock_now(), begin = atomic_load_explicit(&self->busy_until, memory_order_relaxed), end;
    do
        end = ab_max(begin, now) + launch_ns + rows * row_ns;
    while (!atomic_compare_exchange_weak_explicit(&self->busy_until, &begin, end, memory_order_relaxed,
                                                  memory_order_relaxed));
    AB_TRY(mock_gpu_backend.launch(driver, stream, work));
    ab_clock_sleep(ab_max(end - ab_clock_now(), 0));
    *work->finished = (ab_interval){now, end};
    ab_status status = health(driver);
    atomic_fetch_add_explicit(&self->rows_at_loss, status == AB_OK ? 0 : rows, memory_order_relaxed);
    return status;
}

static ab_model *load(size_t count) {
    static ab_backend timed;
    timed = mock_gpu_backend;
    timed.health = health;
    timed.launch = launch;
    ab_device *members[GPUS], *group = NULL;
    for (size_t i = 0; i < count; i++) {
        check(ab_device_create(&timed, 0, NULL, &members[i]) == AB_OK, "ab_device_create");
        gpus[i] = (gpu){.driver = members[i]->driver};
    }
    check(count == 1 || ab_device_group_create(members, count, &group) == AB_OK, "ab_device_group_create");
    onnx_writer writer = {0};
    onnx_input(&writer, "x", AB_FLOAT32, "batch,4");
    onnx_node(&writer, "Neg", "x", "y", "");
    onnx_output(&writer, "y");
    onnx_message file = onnx_finish(&writer, 20);
    ab_model *model;
    check(ab_model_load_memory(group ? group : members[0], file.bytes, file.size, NULL, &model) == AB_OK,
          "ab_model_load_memory");
    free(file.bytes);
    ab_device_release(group);
    for (size_t i = 0; i < count; i++)
        ab_device_release(members[i]);
    return model;
}

typedef struct crowd {
    ab_model *model;
    int count;
    ab_thread threads[MOST_CALLERS];
    atomic_bool stops; // relaxed: the joins order everything else
} crowd;

static void call_until_stopped(void *argument) {
    crowd *callers = argument;
    float in[4] = {0}, out[4];
    ab_tensor *x, *y;
    check(ab_tensor_wrap(AB_FLOAT32, 2, (int64_t[]){1, 4}, in, &x) == AB_OK &&
              ab_tensor_wrap(AB_FLOAT32, 2, (int64_t[]){1, 4}, out, &y) == AB_OK,
          "ab_tensor_wrap");
    while (!atomic_load_explicit(&callers->stops, memory_order_relaxed)) {
        in[0]++;
        ab_status status = ab_model_run(callers->model, &(ab_input){"x", x}, 1, &y, 1);
        check(status == AB_OK ? out[0] == -in[0] : status == AB_DEVICE_ERROR, "ab_model_run");
    }
    ab_tensor_release(x);
    ab_tensor_release(y);
}

static void start(crowd *callers, size_t gpu_count, int count) {
    *callers = (crowd){load(gpu_count), count, .stops = false};
    for (int i = 0; i < count; i++)
        check(ab_spawn("caller", call_until_stopped, callers, &callers->threads[i]) == AB_OK, "ab_spawn");
    ab_clock_sleep(WARM_UP);
}

static void stop(crowd *callers) {
    atomic_store_explicit(&callers->stops, true, memory_order_relaxed);
    for (int i = 0; i < callers->count; i++)
        ab_thread_join(&callers->threads[i]);
    ab_model_release(callers->model);
}

typedef struct figures {
    double rate, batch;
    unsigned long long failures; // since the load
} figures;

static figures watch(const crowd *callers) {
    ab_stats before = AB_STATS_INIT, after = AB_STATS_INIT;
    ab_model_stats(callers->model, &before);
    ab_time begin = ab_clock_now();
    ab_clock_sleep(MEASURED);
    ab_model_stats(callers->model, &after);
    double served = (double)(after.requests - after.failures - (before.requests - before.failures));
    return (figures){served * 1e9 / (double)(ab_clock_now() - begin),
                     served / (double)(after.batches - before.batches), after.failures};
}

static figures measure(size_t gpu_count, int caller_count) {
    crowd callers;
    start(&callers, gpu_count, caller_count);
    figures found = watch(&callers);
    stop(&callers);
    return found;
}

static void lose_one_midway(void) {
    crowd callers;
    start(&callers, GPUS, MOST_CALLERS);
    figures before = watch(&callers);
    atomic_store_explicit(&gpus[0].is_lost, true, memory_order_relaxed);
    figures after = watch(&callers);
    stop(&callers);
    printf("\nLosing one of %d under %d callers: %.0f requests/s before, and %.0f after.\n"
           "%llu requests failed, and its launches held %ld.\n",
           GPUS, MOST_CALLERS, before.rate, after.rate, after.failures,
           atomic_load_explicit(&gpus[0].rows_at_loss, memory_order_relaxed));
}

int main(int argc, char **argv) {
    if (argc == 3) {
        launch_ns = (int64_t)(1000 * strtod(argv[1], NULL));
        row_ns = (int64_t)(1000 * strtod(argv[2], NULL));
    }
    printf("A batch takes %g us, and %g us more for each row. The host has %d cores.\n\n",
           (double)launch_ns / 1000, (double)row_ns / 1000, ab_usable_cores());
    printf("callers   1 GPU: requests/s  batch   %d GPUs: requests/s  batch   ratio\n", GPUS);
    static const int crowds[] = {1, 8, 32, 64, 256, MOST_CALLERS};
    for (size_t i = 0; i < AB_COUNT_OF(crowds); i++) {
        figures one = measure(1, crowds[i]), all = measure(GPUS, crowds[i]);
        printf("%7d %19.0f %6.1f %20.0f %6.1f %7.2f\n", crowds[i], one.rate, one.batch, all.rate, all.batch,
               all.rate / one.rate);
    }
    lose_one_midway();
    return EXIT_SUCCESS;
}
