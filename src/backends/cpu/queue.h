// Queues and markers: the calls of the same names in device/backend.h. A queue is a thread, started when the
// queue is first given work that must not block.
#ifndef AB_CPU_QUEUE_H
#define AB_CPU_QUEUE_H

#include "backends/cpu/driver.h"

ab_status ab_cpu_queue_create(ab_driver *driver, int priority, ab_queue **queue);
void ab_cpu_queue_destroy(ab_driver *driver, ab_queue *queue);
ab_status ab_cpu_queue_copy(ab_driver *driver, ab_queue *queue, const ab_transfer *transfer);
ab_status ab_cpu_queue_wait(ab_driver *driver, ab_queue *queue, ab_marker *marker);
ab_status ab_cpu_launch(ab_driver *driver, ab_queue *queue, const ab_launch *launch);

ab_status ab_cpu_marker_create(ab_driver *driver, bool timed, ab_marker **marker);
void ab_cpu_marker_destroy(ab_driver *driver, ab_marker *marker);
ab_status ab_cpu_marker_record(ab_driver *driver, ab_marker *marker, ab_queue *queue);
ab_status ab_cpu_marker_wait(ab_driver *driver, ab_marker *marker, ab_time deadline);
ab_status ab_cpu_marker_elapsed(ab_driver *driver, ab_marker *from, ab_marker *to, int64_t *nanoseconds);

#endif
