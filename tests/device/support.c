#define _POSIX_C_SOURCE 200809L
#include "device/support.h"

#include <stdio.h>

#include "starting_line.h"

void check_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: failed: %s (latest error: %s)\n", file, line, condition, ab_error_message());
    abort();
}

int start_tracking(void **state) {
    (void)state;
    ab_tracker_enable(true);
    return 0;
}

int stop_tracking(void **state) {
    (void)state;
    ab_tracker_enable(false);
    return 0;
}

// It waits a while, since a device may be closing on a thread of its own.
int check_nothing_left(void **state) {
    (void)state;
    char report[4096];
    ab_time give_up = ab_clock_after(AB_MILLISECONDS(10000));
    while (ab_tracker_report(report, sizeof(report)) > 0 || faulty_live_objects() > 0) {
        if (ab_clock_now() > give_up) {
            print_error("%s%ld of the back end's objects are alive\n", report, faulty_live_objects());
            return -1;
        }
        ab_clock_sleep(AB_MILLISECONDS(1));
    }
    return 0;
}

static ab_device_options privately(ab_device_options options) {
    options.size = sizeof(options);
    options.threads = 1;
    return options;
}

ab_device *open_real(ab_device_options options) {
    ab_device *device;
    options = privately(options);
    CHECK_OK(ab_device_open(backend_name, &options, &device));
    return device;
}

ab_device *open_faulty(ab_device_options options) {
    ab_device *device;
    options = privately(options);
    CHECK_OK(faulty_open(backend_name, &options, &device));
    faulty_hide_device_memory(device);
    return device;
}

ab_stream acquire(ab_device *device) {
    ab_stream stream;
    CHECK_OK(ab_stream_acquire(device, AB_STREAM_NORMAL, LONG_WAIT, &stream));
    return stream;
}

ab_memory_stats memory_stats(ab_device *device, ab_memory memory) {
    ab_memory_stats stats = AB_MEMORY_STATS_INIT;
    ab_device_memory_stats(device, memory, &stats);
    return stats;
}

ab_tensor *make_vector(ab_device *device, ab_memory memory, int64_t count, int32_t seed) {
    ab_tensor *values, *tensor;
    CHECK_OK(ab_tensor_create(AB_INT32, 1, &count, &values));
    int32_t *data = ab_tensor_data(values);
    for (int32_t i = 0; i < count; i++)
        data[i] = seed + i;
    CHECK_OK(ab_tensor_create_on(device, memory, AB_INT32, 1, &count, &tensor));
    CHECK_OK(ab_tensor_copy(values, tensor));
    ab_tensor_release(values);
    return tensor;
}

bool holds(const ab_tensor *tensor, int32_t seed) {
    ab_tensor *values;
    CHECK_OK(ab_tensor_create(AB_INT32, 1, ab_tensor_shape(tensor), &values));
    CHECK_OK(ab_tensor_copy(tensor, values));
    const int32_t *data = ab_tensor_data(values);
    bool same = true;
    for (int32_t i = 0; i < ab_tensor_shape(tensor)[0]; i++)
        same &= data[i] == seed + i;
    ab_tensor_release(values);
    return same;
}

typedef struct member {
    pthread_t thread;
    atomic_uint *start;
    void (*body)(int, void *);
    void *context;
    int index;
} member;

static void *run_member(void *argument) {
    member *self = argument;
    wait_at_starting_line(self->start);
    self->body(self->index, self->context);
    return NULL;
}

void run_threads(int count, void (*body)(int index, void *context), void *context) {
    atomic_uint start = (unsigned)count;
    member *members = calloc((size_t)count, sizeof(member));
    CHECK(members);
    for (int i = 0; i < count; i++) {
        members[i] = (member){.start = &start, .body = body, .context = context, .index = i};
        CHECK(pthread_create(&members[i].thread, NULL, run_member, &members[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(members[i].thread, NULL);
    free(members);
}
