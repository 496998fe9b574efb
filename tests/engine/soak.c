// soak cpu|cuda|vulkan [SECONDS]
//
// Runs two models from a changing number of threads, over more shapes than the plan cache holds. After a
// warm-up, memory must stay level; then, idle, the process must use no processor time; at the end nothing may
// be alive.
#define _GNU_SOURCE
#include "testing.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#include "base/map.h"
#include "engine/models.h"
#include "os/thread.h"

enum { MODELS = 2, LENGTHS = 200, MOST_ROWS = 2, MOST_THREADS = 31, RUNS_PER_THREAD = 50, MAX_BATCH = 8 };
enum { MEGABYTE = 1000000 };

static ab_model *models[MODELS];
static uint64_t wanted[MODELS][LENGTHS][MOST_ROWS]; // written before any thread starts
static atomic_long runs, failures;                  // relaxed: counts, read after the joins

static uint64_t digest_of_run(int model, int length, int rows) {
    ab_tensor *x = make_input(models[model], rows + 1, length + 1, (uint64_t)length), *y = NULL;
    uint64_t digest =
        run_x(models[model], x, &y) == AB_OK ? ab_hash(ab_tensor_data(y), ab_tensor_bytes(y)) | 1 : 0;
    release_tensors(x, y);
    return digest;
}

static int random_below(uint64_t *state, int limit) {
    return (int)((random_unit(state) + 1) * 1e6F) % limit;
}

static void *client_main(void *argument) {
    uint64_t *random = argument;
    for (int i = 0; i < RUNS_PER_THREAD; i++) {
        bool hot = random_below(random, 2); // half the requests share a shape, and so merge
        int model = random_below(random, MODELS),
            length = hot ? DEFAULT_LENGTH : random_below(random, LENGTHS);
        int rows = random_below(random, MOST_ROWS);
        uint64_t digest = digest_of_run(model, length, rows);
        atomic_fetch_add_explicit(&failures, digest == 0 || digest != wanted[model][length][rows],
                                  memory_order_relaxed);
        atomic_fetch_add_explicit(&runs, 1, memory_order_relaxed);
    }
    return NULL;
}

static void churn(double seconds, uint64_t *random) {
    for (ab_time end = ab_clock_after((int64_t)(seconds * 1e9)); ab_clock_now() < end;) {
        pthread_t threads[MOST_THREADS];
        uint64_t seeds[MOST_THREADS];
        int count = 1 + random_below(random, MOST_THREADS);
        for (int i = 0; i < count; i++) {
            seeds[i] = *random + (uint64_t)i * 0x9E3779B97F4A7C15U;
            assert_int_equal(pthread_create(&threads[i], NULL, client_main, &seeds[i]), 0);
        }
        for (int i = 0; i < count; i++)
            pthread_join(threads[i], NULL);
    }
}

// Gives every lane the memory for the largest batch, and notes each request's answer alone.
static void prepare(ab_device *device) {
    ab_model_options options = {.size = sizeof options, .reproducible = true, .max_batch = MAX_BATCH};
    for (int model = 0; model < MODELS; model++) {
        models[model] = load_model(device, model ? EMBEDDING : BLOCK, &options);
        ab_tensor *largest = make_input(models[model], 4 * (int64_t)MAX_BATCH, LENGTHS, 0);
        assert_ok(ab_model_warmup(models[model], &(ab_input){"x", largest}, 1));
        ab_tensor_release(largest);
        for (int length = 0; length < LENGTHS; length++)
            for (int rows = 0; rows < MOST_ROWS; rows++)
                wanted[model][length][rows] = digest_of_run(model, length, rows);
    }
}

typedef struct usage {
    long long host, device; // bytes of heap in use; pinned and device bytes taken from the driver
} usage;

static usage measure(ab_device *device) {
    ab_memory_stats on_device = AB_MEMORY_STATS_INIT, pinned = AB_MEMORY_STATS_INIT;
    ab_device_memory_stats(device, AB_MEMORY_DEVICE, &on_device);
    ab_device_memory_stats(device, AB_MEMORY_PINNED, &pinned);
    struct mallinfo2 heap = mallinfo2();
    return (usage){(long long)(heap.uordblks + heap.hblkhd),
                   (long long)(on_device.reserved + pinned.reserved)};
}

static double idle_milliseconds_in_a_second(void) {
    ab_clock_sleep(AB_MILLISECONDS(200));
    clock_t before = clock();
    ab_clock_sleep(AB_MILLISECONDS(1000));
    return 1000.0 * (double)(clock() - before) / CLOCKS_PER_SEC;
}

int main(int argc, char **argv) {
    int refusal = choose_backend(argc < 2 ? argc : 2, argv);
    if (refusal)
        return refusal;
    double seconds = argc > 2 ? strtod(argv[2], NULL) : 60;
    uint64_t random = 1;
    ab_device *device;
    ab_tracker_enable(true);
    assert_ok(ab_device_open(backend_name, NULL, &device));
    prepare(device);
    churn(seconds / 6, &random);
    usage before = measure(device);
    churn(seconds, &random);
    usage after = measure(device);
    double idle = idle_milliseconds_in_a_second();
    for (int model = 0; model < MODELS; model++)
        ab_model_release(models[model]);
    ab_device_release(device);

    char report[1024];
    size_t alive = ab_tracker_report(report, sizeof report);
    long failed = atomic_load_explicit(&failures, memory_order_relaxed);
    printf("%s, %.0f s: %ld runs, %ld failures; growth: %lld device bytes, %lld host bytes; idle: %.2f ms of "
           "processor time a second; %zu objects alive\n%s",
           backend_name, seconds, atomic_load_explicit(&runs, memory_order_relaxed), failed,
           after.device - before.device, after.host - before.host, idle, alive, alive ? report : "");
    return failed > 0 || after.device > before.device || after.host - before.host >= MEGABYTE || idle > 5 ||
           alive > 0;
}
