// A program that uses only the public API, to be built with a sanitizer whether or not the library is. It is
// correct unless its second argument plants a bug: "race", "future-race", "use-after-free" or "leak".
#define _POSIX_C_SOURCE 200809L
#include <abreast/abreast.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/models.h"

enum { THREADS = 8, ROUNDS = 50, COUNT = 256, EXIT_SKIPPED = 77 };

static ab_device *device;
static ab_model *model;
static const char *bug = "";

// Plain data, which goes from the caller to the callback and back.
typedef struct exchange {
    _Alignas(8) int32_t given, seen; // apart, as the sanitizer remembers few accesses to each word
    ab_tensor *result;
    sem_t called;
    atomic_bool begun, scribbled; // relaxed, so that they time a planted race without ordering it
} exchange;

static void check(bool condition) {
    if (!condition) {
        fprintf(stderr, "failed: %s\n", ab_error_message());
        _Exit(EXIT_FAILURE);
    }
}

static void await_flag(atomic_bool *flag) {
    while (!atomic_load_explicit(flag, memory_order_relaxed))
        sched_yield();
}

// The two sides of a planted race: the caller writes after the callback has begun, and before it reads.
static void scribble_if(const char *race, exchange *current) {
    if (strcmp(bug, race) != 0)
        return;
    await_flag(&current->begun);
    *(volatile int32_t *)&current->given = current->given;
    atomic_store_explicit(&current->scribbled, true, memory_order_relaxed);
}

static void await_scribble_if(const char *race, exchange *current) {
    if (strcmp(bug, race) != 0)
        return;
    atomic_store_explicit(&current->begun, true, memory_order_relaxed);
    await_flag(&current->scribbled);
}

static ab_tensor *make(ab_stream stream, ab_memory memory) {
    const int64_t count = COUNT;
    ab_tensor *tensor;
    check(ab_tensor_create_on_stream(stream, memory, AB_INT32, 1, &count, &tensor) == AB_OK);
    return tensor;
}

static void look(ab_status status, void *context) {
    exchange *current = context;
    check(status == AB_OK);
    await_scribble_if("race", current);
    current->seen = ((const int32_t *)ab_tensor_data(current->result))[COUNT - 1] - current->given;
}

static void play(ab_stream stream, int32_t value) {
    ab_tensor *input = make(stream, AB_MEMORY_PINNED), *resident = make(stream, AB_MEMORY_DEVICE);
    exchange current = {.given = value, .seen = -1, .result = make(stream, AB_MEMORY_PINNED)};
    int32_t *data = ab_tensor_data(input);
    for (int i = 0; i < COUNT; i++)
        data[i] = value;
    check(ab_stream_copy(stream, input, resident) == AB_OK);
    check(ab_stream_copy(stream, resident, current.result) == AB_OK);
    ab_tensor_release(input);
    ab_tensor_release(resident);
    check(ab_stream_add_callback(stream, look, &current) == AB_OK);
    scribble_if("race", &current);
    check(ab_stream_synchronize(stream, AB_FOREVER) == AB_OK && current.seen == 0);
    ab_tensor_release(current.result);
}

// GELU leaves a large number as it is.
static ab_tensor *make_request(int32_t value) {
    ab_tensor *x = make_input(model, 1, 0, 0);
    *(float *)ab_tensor_data(x) = (float)value;
    return x;
}

static int32_t answer(const ab_tensor *y) {
    return (int32_t)(*(const float *)ab_tensor_data(y) + 0.5F);
}

static void look_at_future(ab_future *future, void *context) {
    exchange *current = context;
    await_scribble_if("future-race", current);
    current->seen = answer(ab_future_output(future, 0)) - current->given;
    sem_post(&current->called);
}

// One request with a callback, one that is waited for and one that blocks, all free to merge with other
// threads'.
static void ask(int32_t value) {
    exchange current = {.given = value, .seen = -1};
    check(sem_init(&current.called, 0, 0) == 0);
    ab_submit_options options = {.size = sizeof(options), .callback = look_at_future, .context = &current};
    ab_tensor *x = make_request(value), *y = NULL;
    ab_future *called, *awaited;
    check(submit_x(model, x, &options, &called) == AB_OK);
    scribble_if("future-race", &current);
    check(submit_x(model, x, NULL, &awaited) == AB_OK);
    check(run_x(model, x, &y) == AB_OK && answer(y) == value);
    check(ab_future_status(awaited) == AB_OK && answer(ab_future_output(awaited, 0)) == value);
    check(ab_future_status(called) == AB_OK);
    *(float *)ab_tensor_data(x) = 0; // the caller's again
    check(sem_wait(&current.called) == 0 && current.seen == 0);
    sem_destroy(&current.called);
    ab_future_release(called);
    ab_future_release(awaited);
    release_tensors(x, y);
}

static void *play_all(void *first) {
    ab_stream stream;
    check(ab_stream_current(device, AB_FOREVER, &stream) == AB_OK);
    for (int32_t i = 0; i < ROUNDS; i++) {
        play(stream, i);
        ask(*(int32_t *)first + i);
    }
    return NULL;
}

static void use_a_tensor(void) {
    static ab_tensor *tensor;
    check(ab_tensor_create_on(device, AB_MEMORY_PINNED, AB_INT32, 0, NULL, &tensor) == AB_OK);
    int32_t *volatile data = ab_tensor_data(tensor); // lest the compiler check only the first store
    *data = 1;
    if (strcmp(bug, "leak") != 0)
        ab_tensor_release(tensor);
    if (strcmp(bug, "use-after-free") == 0)
        *data = 2;
}

static void play_on_threads(int count) {
    pthread_t threads[THREADS];
    int32_t firsts[THREADS];
    for (int i = 0; i < count; i++) {
        firsts[i] = 10 + i * ROUNDS;
        check(pthread_create(&threads[i], NULL, play_all, &firsts[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
    if (argc > 2)
        bug = argv[2];
    ab_device_options options = {.size = sizeof(options), .lanes = 2};
    ab_status status = ab_device_open(argc > 1 ? argv[1] : "cpu", &options, &device);
    if (status == AB_UNAVAILABLE)
        return EXIT_SKIPPED;
    check(status == AB_OK);
    model = load_model(device, GELU, NULL);
    ab_stats stats = AB_STATS_INIT;
    for (int tries = 0; stats.batches == stats.requests; tries++) { // until some requests have been merged
        check(tries < 100);
        play_on_threads(THREADS);
        ab_model_stats(model, &stats);
    }
    use_a_tensor();
    ab_model_release(model);
    check(ab_device_close(device, AB_FOREVER) == AB_OK);
    return EXIT_SUCCESS;
}
