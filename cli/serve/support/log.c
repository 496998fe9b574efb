#include "serve/support/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/console.h"

// Requests may fill only a part of the buffer, so that a flood of them cannot crowd out a load's line.
enum { BUFFER_SIZE = 1 << 20, ROOM_FOR_REQUESTS = BUFFER_SIZE / 8 * 7 };

// Nothing is taken under `lock`, and it guards all the rest. Lines go into one buffer while the thread writes
// the other.
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    char buffers[2][BUFFER_SIZE];
    int filling;
    size_t size;
    bool is_writing;
    uint64_t dropped;
} queue;

// Whoever shares standard error may have made it non-blocking.
static void write_all(const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t written = write(STDERR_FILENO, bytes, size);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return;
        bytes += written > 0 ? written : 0;
        size -= written > 0 ? (size_t)written : 0;
    }
}

static void *write_for_ever(void *unused) {
    (void)unused;
    for (uint64_t reported = 0;;) {
        pthread_mutex_lock(&queue.lock);
        queue.is_writing = false;
        pthread_cond_broadcast(&queue.changed);
        while (queue.size == 0)
            pthread_cond_wait(&queue.changed, &queue.lock);
        const char *lines = queue.buffers[queue.filling];
        size_t size = queue.size;
        uint64_t dropped = queue.dropped - reported;
        queue.filling = !queue.filling;
        queue.size = 0;
        queue.is_writing = true;
        pthread_mutex_unlock(&queue.lock);

        if (dropped > 0)
            ab_serve_log("dropped", json_pack("{sI}", "lines", (json_int_t)dropped));
        reported += dropped;
        write_all(lines, size);
    }
    return NULL;
}

bool ab_serve_log_start(void) {
    pthread_mutex_init(&queue.lock, NULL);
    pthread_cond_init(&queue.changed, NULL);
    pthread_t thread;
    errno = pthread_create(&thread, NULL, write_for_ever, NULL);
    if (errno == 0)
        return pthread_detach(thread) == 0;
    ab_cli_system_error("start", "the log's thread");
    return false;
}

static json_t *timestamp(void) {
    struct timespec now;
    struct tm parts;
    char text[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(text, sizeof text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    return json_sprintf("%s.%03dZ", text, (int)(now.tv_nsec / 1000000));
}

// The line is ASCII, so no text of a client's can end it early, reorder it or steer a terminal.
static char *format_line(const char *event, json_t *fields) {
    json_t *line = json_pack("{so,ss}", "time", timestamp(), "event", event);
    char *text = json_object_update(line, fields) == 0
                     ? json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12))
                     : NULL;
    json_decref(line);
    json_decref(fields);
    return text;
}

void ab_serve_log(const char *event, json_t *fields) {
    char *line = format_line(event, fields);
    size_t room = strcmp(event, "request") == 0 ? ROOM_FOR_REQUESTS : BUFFER_SIZE;
    size_t size = line ? strlen(line) + 1 : 0;
    pthread_mutex_lock(&queue.lock);
    if (line && queue.size + size <= room) {
        *stpcpy(queue.buffers[queue.filling] + queue.size, line) = '\n';
        queue.size += size;
        pthread_cond_broadcast(&queue.changed);
    } else {
        queue.dropped++;
    }
    pthread_mutex_unlock(&queue.lock);
    free(line);
}

json_t *ab_serve_seconds(int64_t span) {
    int64_t microseconds = span / 1000;
    return json_real((double)microseconds / 1e6);
}

void ab_serve_log_flush(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_mutex_lock(&queue.lock);
    while ((queue.size > 0 || queue.is_writing) &&
           pthread_cond_timedwait(&queue.changed, &queue.lock, &deadline) == 0) {
    }
    pthread_mutex_unlock(&queue.lock);
}

uint64_t ab_serve_log_dropped(void) {
    pthread_mutex_lock(&queue.lock);
    uint64_t dropped = queue.dropped;
    pthread_mutex_unlock(&queue.lock);
    return dropped;
}
