// Allocate-and-free pairs a second, from 1 to 8 threads with a stream each: Abreast's caching allocator
// against the driver's cuMemAllocAsync and cuMemFreeAsync on the same streams. Usage: bench_allocator
// [DEVICE]
#include <abreast/abreast.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "os/system.h"
#include "os/thread.h"

enum { MOST_THREADS = 8, ROUNDS = 5, PAIRS_PER_LOOK = 256, RELEASE_THRESHOLD_ATTRIBUTE = 4 };
#define ROUND_TIME AB_MILLISECONDS(100)

static const size_t sizes[] = {1024, 16384, 262144, 1048576};

static struct {
    void *context; // NULL if the device is not a GPU
    int (*set_context)(void *context);
    int (*alloc)(uint64_t *address, size_t size, void *stream);
    int (*free)(uint64_t address, void *stream);
} cuda;

typedef struct worker {
    ab_thread thread;
    ab_stream stream;
    void *native;
    void (*pair)(const struct worker *self, size_t size);
    ab_time begin;
    double rate;
} worker;

static void check(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "%s failed. %s\n", what, ab_error_message());
        _Exit(EXIT_FAILURE);
    }
}

#define LOAD(library, name, pointer)                                                                         \
    do {                                                                                                     \
        void (*symbol)(void) = ab_library_symbol((library), (name));                                         \
        check(symbol != NULL, (name));                                                                       \
        memcpy(&(pointer), &symbol, sizeof(symbol));                                                         \
    } while (0)

// The driver's pool is told to keep all that it is given, which is its fastest setting.
static void load_cuda(int ordinal) {
    char error[256];
    void *library = ab_library_open("libcuda.so.1", error, sizeof(error)), *pool;
    check(library != NULL, error);
    int (*get_device)(int *, int), (*retain_context)(void **, int), (*get_pool)(void **, int);
    int (*set_attribute)(void *, int, void *), device;
    LOAD(library, "cuDeviceGet", get_device);
    LOAD(library, "cuDevicePrimaryCtxRetain", retain_context);
    LOAD(library, "cuDeviceGetDefaultMemPool", get_pool);
    LOAD(library, "cuMemPoolSetAttribute", set_attribute);
    LOAD(library, "cuCtxSetCurrent", cuda.set_context);
    LOAD(library, "cuMemAllocAsync", cuda.alloc);
    LOAD(library, "cuMemFreeAsync", cuda.free);
    uint64_t everything = UINT64_MAX;
    check(!get_device(&device, ordinal) && !retain_context(&cuda.context, device) &&
              !get_pool(&pool, device) && !set_attribute(pool, RELEASE_THRESHOLD_ATTRIBUTE, &everything),
          "setting up the driver's pool");
}

static void abreast_pair(const worker *self, size_t size) {
    ab_block block;
    check(ab_block_alloc(self->stream, AB_MEMORY_DEVICE, size, &block) == AB_OK &&
              ab_block_free(block) == AB_OK,
          "ab_block_alloc");
}

static void driver_pair(const worker *self, size_t size) {
    uint64_t address;
    check(!cuda.alloc(&address, size, self->native) && !cuda.free(address, self->native), "cuMemAllocAsync");
}

static void work(void *argument) {
    worker *self = argument;
    check(!cuda.context || !cuda.set_context(cuda.context), "cuCtxSetCurrent");
    for (size_t i = 0; i < AB_COUNT_OF(sizes); i++)
        self->pair(self, sizes[i]);
    while (ab_clock_now() < self->begin)
        ab_thread_yield();
    long pairs = 0;
    ab_time now;
    for (; (now = ab_clock_now()) < self->begin + ROUND_TIME; pairs += PAIRS_PER_LOOK)
        for (size_t i = 0; i < PAIRS_PER_LOOK; i++)
            self->pair(self, sizes[i % AB_COUNT_OF(sizes)]);
    self->rate = (double)pairs * 1e3 / (double)(now - self->begin);
}

// Millions of pairs a second, in all.
static double measure(worker *workers, int threads, void (*pair)(const worker *, size_t)) {
    ab_time begin = ab_clock_after(AB_MILLISECONDS(20));
    for (int i = 0; i < threads; i++) {
        workers[i].pair = pair;
        workers[i].begin = begin;
        check(ab_thread_start("bench", work, &workers[i], &workers[i].thread) == 0, "starting a thread");
    }
    double total = 0;
    for (int i = 0; i < threads; i++) {
        ab_thread_join(&workers[i].thread);
        check(ab_stream_synchronize(workers[i].stream, AB_FOREVER) == AB_OK, "ab_stream_synchronize");
        total += workers[i].rate;
    }
    return total;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *rates) {
    qsort(rates, ROUNDS, sizeof(*rates), compare);
    return rates[ROUNDS / 2];
}

static void print_row(worker *workers, int threads) {
    double ours[ROUNDS], drivers[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = measure(workers, threads, abreast_pair);
        drivers[round] = cuda.context ? measure(workers, threads, driver_pair) : 0;
    }
    printf("%7d %9.2f", threads, median(ours));
    if (cuda.context)
        printf(" %9.2f %8.1fx", median(drivers), median(ours) / median(drivers));
    printf("\n");
}

int main(int argc, char **argv) {
    ab_device *device;
    check(ab_device_open(argc > 1 ? argv[1] : "auto", NULL, &device) == AB_OK, "ab_device_open");
    const char *name = ab_device_name(device);
    if (strncmp(name, "cuda:", strlen("cuda:")) == 0)
        load_cuda((int)strtol(name + strlen("cuda:"), NULL, 10));
    worker workers[MOST_THREADS];
    for (int i = 0; i < MOST_THREADS; i++)
        check(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &workers[i].stream) == AB_OK &&
                  ab_stream_native(workers[i].stream, &workers[i].native) == AB_OK,
              "ab_stream_acquire");

    printf("%s (%s), %d cores: millions of pairs a second, median of %d rounds\n", name,
           ab_device_description(device), ab_usable_cores(), ROUNDS);
    printf("threads   Abreast%s\n", cuda.context ? "    driver     ratio" : "");
    for (int threads = 1; threads <= MOST_THREADS; threads *= 2)
        print_row(workers, threads);
    for (int i = 0; i < MOST_THREADS; i++)
        ab_stream_release(workers[i].stream);
    ab_device_release(device);
    return EXIT_SUCCESS;
}
