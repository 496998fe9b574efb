// Which device and which load options each model gets. Every device is opened at the start, so a reload never
// depends on one, and models whose options for it are equal share it.
#ifndef ABREAST_SERVE_PLACEMENT_H
#define ABREAST_SERVE_PLACEMENT_H

#include "common/options.h"

typedef struct serve_placement {
    const cli_load_options *options;
    ab_device *device;
} serve_placement;

// Immutable once made. The first is for the models that no `--for` names.
typedef struct serve_placements {
    serve_placement *items;
    size_t count;
} serve_placements;

// Fills in a zeroed struct. It says why it failed, and `deinit` is needed even then. Main thread only.
bool ab_serve_placements_init(serve_placements *placements, const cli_options *options);
void ab_serve_placements_deinit(serve_placements *placements);

const serve_placement *ab_serve_placement_of(const serve_placements *placements, const char *name);

// Returns the error of the first device that is lost. A list of devices is lost only with its last member.
ab_status ab_serve_health(const serve_placements *placements);

// Counts through the single devices, each of them once; NULL past the last.
ab_device *ab_serve_single_device(const serve_placements *placements, size_t index);

#endif
