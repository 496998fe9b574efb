#include "serve/models/placement.h"

#include <stdlib.h>
#include <string.h>

#include "common/console.h"

static bool ask_for_one_device(const cli_load_options *one, const cli_load_options *other) {
    return strcmp(one->device, other->device) == 0 &&
           one->device_options.memory_limit == other->device_options.memory_limit &&
           one->device_options.threads == other->device_options.threads;
}

static bool add_placement(serve_placements *placements, const cli_load_options *options) {
    serve_placement *added = &placements->items[placements->count], *earlier = placements->items;
    *added = (serve_placement){options, NULL};
    while (!ask_for_one_device(earlier->options, options))
        earlier++;
    if (earlier != added)
        ab_device_retain(added->device = earlier->device);
    else if (!ab_cli_open_device(options, &added->device))
        return false;
    placements->count++;
    return true;
}

bool ab_serve_placements_init(serve_placements *placements, const cli_options *options) {
    placements->items = ab_cli_allocate(options->serve.override_count + 1, sizeof *placements->items);
    bool succeeded = placements->items && add_placement(placements, &options->load);
    for (size_t i = 0; succeeded && i < options->serve.override_count; i++)
        succeeded = add_placement(placements, &options->serve.overrides[i]);
    return succeeded;
}

void ab_serve_placements_deinit(serve_placements *placements) {
    for (size_t i = 0; i < placements->count; i++)
        ab_device_release(placements->items[i].device);
    free(placements->items);
}

const serve_placement *ab_serve_placement_of(const serve_placements *placements, const char *name) {
    size_t index = placements->count - 1;
    while (index > 0 && strcmp(placements->items[index].options->model_name, name) != 0)
        index--;
    return &placements->items[index];
}

ab_status ab_serve_health(const serve_placements *placements) {
    ab_status status = AB_OK;
    for (size_t i = 0; status == AB_OK && i < placements->count; i++)
        status = ab_device_health(placements->items[i].device);
    return status;
}

static bool is_in_earlier_placement(const serve_placements *placements, size_t end, const ab_device *device) {
    for (size_t i = 0; i < end; i++) {
        const ab_device *member;
        for (size_t j = 0; (member = ab_device_member(placements->items[i].device, j)); j++) {
            if (member == device)
                return true;
        }
    }
    return false;
}

ab_device *ab_serve_single_device(const serve_placements *placements, size_t index) {
    for (size_t i = 0; i < placements->count; i++) {
        ab_device *member;
        for (size_t j = 0; (member = ab_device_member(placements->items[i].device, j)); j++) {
            if (!is_in_earlier_placement(placements, i, member) && index-- == 0)
                return member;
        }
    }
    return NULL;
}
