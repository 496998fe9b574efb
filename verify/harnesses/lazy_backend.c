#include "lazy_backend.h"

#include "base/alloc.h"
#include "device/device.h"

enum { MOST_QUEUES = 6, MOST_WORK = 8 };

// The first `position` pieces of a queue's work.
typedef struct point {
    ab_queue *queue;
    int position;
} point;

struct ab_queue {
    struct {
        const void *memory;
        point awaited;
    } work[MOST_WORK];
    int enqueued, done;
    bool in_call;
};

struct ab_marker {
    point latest;
    int waiters;
};

static ab_queue queues[MOST_QUEUES];
static int queue_count, live_objects;
static bool ruined;

static void enter_driver(void) {
    REQUIRE(!explore_holds_lock() && !explore_is_exiting());
    explore_yield();
}

static ab_status health(ab_driver *driver) {
    (void)driver;
    return ruined ? AB_FAIL(AB_DEVICE_ERROR, "ruined") : AB_OK;
}

static ab_status enter_queue(ab_queue *queue) {
    REQUIRE(!queue->in_call);
    queue->in_call = true;
    enter_driver();
    queue->in_call = false;
    return health(NULL);
}

static void enqueue(ab_queue *queue, const void *memory, point awaited) {
    REQUIRE(queue->enqueued < MOST_WORK);
    queue->work[queue->enqueued].memory = memory;
    queue->work[queue->enqueued++].awaited = awaited;
}

static bool is_reached(point at) {
    return !at.queue || at.queue->done >= at.position;
}

static void reach(point at) {
    for (; !is_reached(at); at.queue->done++)
        reach(at.queue->work[at.queue->done].awaited);
}

static bool is_busy(const void *memory, const ab_queue *except) {
    for (const ab_queue *queue = queues; queue < queues + queue_count; queue++)
        for (int i = queue->done; i < queue->enqueued && queue != except; i++)
            if (queue->work[i].memory == memory)
                return true;
    return false;
}

static ab_status driver_open(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    (void)ordinal, (void)threads;
    *info = (ab_driver_info){.lanes = 1, .shares_host_memory = true};
    *driver = NULL;
    live_objects++;
    return AB_OK;
}

static void driver_close(ab_driver *driver) {
    (void)driver;
    enter_driver();
    REQUIRE(--live_objects == 0);
}

static ab_status buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer) {
    (void)driver, (void)memory;
    enter_driver();
    *buffer = (ab_buffer){.host = ab_alloc(1, 1), .size = size};
    live_objects++;
    return AB_OK;
}

static void buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer) {
    (void)driver, (void)memory;
    REQUIRE(!is_busy(buffer->host, NULL));
    enter_driver();
    ab_free(buffer->host);
    live_objects--;
}

static ab_status queue_create(ab_driver *driver, int priority, ab_queue **queue) {
    (void)driver, (void)priority;
    enter_driver();
    REQUIRE(queue_count < MOST_QUEUES);
    *queue = &queues[queue_count++];
    live_objects++;
    return AB_OK;
}

static void queue_destroy(ab_driver *driver, ab_queue *queue) {
    (void)driver;
    enter_queue(queue);
    reach((point){queue, queue->enqueued});
    live_objects--;
}

static void *queue_native(ab_queue *queue) {
    return queue;
}

static ab_status queue_wait(ab_driver *driver, ab_queue *queue, ab_marker *marker) {
    (void)driver;
    AB_TRY(enter_queue(queue));
    enqueue(queue, NULL, marker->latest);
    return AB_OK;
}

static ab_status marker_create(ab_driver *driver, bool timed, ab_marker **marker) {
    (void)timed;
    enter_driver();
    AB_TRY(health(driver));
    *marker = AB_NEW(ab_marker);
    live_objects++;
    return AB_OK;
}

static void marker_destroy(ab_driver *driver, ab_marker *marker) {
    (void)driver;
    enter_driver();
    REQUIRE(marker->waiters == 0);
    ab_free(marker);
    live_objects--;
}

static ab_status marker_record(ab_driver *driver, ab_marker *marker, ab_queue *queue) {
    (void)driver;
    AB_TRY(enter_queue(queue));
    REQUIRE(marker->waiters == 0);
    marker->latest = (point){queue, queue->enqueued};
    return AB_OK;
}

static ab_status marker_wait(ab_driver *driver, ab_marker *marker, ab_time deadline) {
    marker->waiters++;
    enter_driver();
    marker->waiters--;
    AB_TRY(health(driver));
    if (deadline == 0 && !is_reached(marker->latest) && explore_choose(2) == 0)
        return AB_TIMED_OUT;
    reach(marker->latest);
    return AB_OK;
}

// It stands in for both real ones.
const ab_backend ab_cuda_backend = {.name = "cuda"}, ab_vulkan_backend = {.name = "vulkan"};
const ab_backend ab_cpu_backend = {
    .name = "cpu",
    .open = driver_open,
    .close = driver_close,
    .health = health,
    .buffer_create = buffer_create,
    .buffer_destroy = buffer_destroy,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .queue_native = queue_native,
    .queue_wait = queue_wait,
    .marker_create = marker_create,
    .marker_destroy = marker_destroy,
    .marker_record = marker_record,
    .marker_wait = marker_wait,
};

ab_device *lazy_open(ab_device_options options) {
    ab_device *device;
    options.size = sizeof(options);
    REQUIRE_OK(ab_device_create(&ab_cpu_backend, 0, &options, &device));
    return device;
}

void lazy_require_closed(void) {
    explore_await_others();
    REQUIRE(live_objects == 0);
}

void lazy_ruin(void) {
    explore_yield();
    ruined = true;
}

static ab_queue *queue_of(ab_stream stream) {
    void *native;
    REQUIRE_OK(ab_stream_native(stream, &native));
    return native;
}

void lazy_launch(ab_stream stream, const void *memory) {
    enqueue(queue_of(stream), memory, (point){0});
}

bool lazy_is_busy(const void *memory, ab_stream except) {
    return is_busy(memory, except.id ? queue_of(except) : NULL);
}
