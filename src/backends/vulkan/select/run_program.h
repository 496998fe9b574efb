// Compiling elementwise programs for the interpreter of runs, shaders/elementwise_runs.comp.
#ifndef AB_VULKAN_RUN_PROGRAM_H
#define AB_VULKAN_RUN_PROGRAM_H

#include "backends/vulkan/shaders/params.h"

// Returns false if that interpreter cannot run the step. The answer depends on the expression alone, so that
// an element's bits do not depend on the batch. `layouts` are those of `ab_walk_of_elementwise`.
bool ab_vulkan_compile_run_program(const ab_step *step, const ab_layout *layouts,
                                   ab_vulkan_run_program *program);

#endif
