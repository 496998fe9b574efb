// Running programs, kernel by kernel or as a graph.
#ifndef AB_CUDA_LAUNCH_H
#define AB_CUDA_LAUNCH_H

#include "device/backend.h"

ab_status ab_cuda_replay_create(ab_driver *driver, ab_queue *queue, const ab_program *program,
                                const ab_place *slots, size_t slot_count, ab_replay **replay);
void ab_cuda_replay_destroy(ab_driver *driver, ab_replay *replay);
ab_status ab_cuda_launch(ab_driver *driver, ab_queue *queue, const ab_launch *launch);

#endif
