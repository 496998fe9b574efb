// A user's batch function as a model: a graph of ports alone, and a call in the place of a launch.
#ifndef AB_ENGINE_FUNCTION_H
#define AB_ENGINE_FUNCTION_H

#include <abreast/function.h>

#include "engine/plan.h"

// Gives an empty graph the function's ports, and takes the user's word that its rows are independent.
ab_status ab_function_declare(const ab_function *function, ab_graph *graph, ab_batching *batching);

// Calls the plan's model's function on the ports in `slots`.
ab_status ab_function_call(const ab_plan *plan, const ab_place *slots, ab_interval *interval);

#endif
