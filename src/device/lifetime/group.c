#include "device/lifetime/group.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

static int compare_addresses(const void *a, const void *b) {
    uintptr_t first = (uintptr_t) * (ab_device *const *)a, second = (uintptr_t) * (ab_device *const *)b;
    return (first > second) - (first < second);
}

// A member's own thread may drop a group's last reference, and closing a device joins its threads. All groups
// release their members in one order, so that two such threads never wait for each other.
static void destroy(ab_device *device) {
    ab_device_group *group = device->group;
    qsort((void *)group->members, group->count, sizeof(ab_device *), compare_addresses);
    for (size_t i = 0; i < group->count; i++)
        ab_device_release(group->members[i]);
    ab_untrack(&device->tracked);
    ab_free(group->name);
    ab_free(group->description);
    ab_free(group);
    ab_free(device);
}

// A run of like hardware is described once, as in "8 x NVIDIA H100".
static ab_status describe(ab_device_group *group) {
    ab_text name = {0}, description = {0};
    for (size_t i = 0, run = 1; i < group->count; i++, run++) {
        const char *hardware = group->members[i]->info.description;
        ab_text_append(&name, "%s%s", i > 0 ? "," : "", group->members[i]->name);
        if (i + 1 < group->count && strcmp(hardware, group->members[i + 1]->info.description) == 0)
            continue;
        ab_text_append(&description, "%s%zu x %s", description.length > 0 ? ", " : "", run, hardware);
        run = 0;
    }
    group->name = name.data;
    group->description = description.data;
    return name.failed || description.failed ? AB_FAIL_NO_MEMORY() : AB_OK;
}

ab_status ab_device_group_create(ab_device *const *members, size_t count, ab_device **device) {
    assert(count > 0 && count <= AB_MAX_MEMBERS);
    *device = NULL;
    ab_device *made = AB_NEW(ab_device);
    if (!made || !(made->group = AB_NEW(ab_device_group))) {
        ab_free(made);
        return AB_FAIL_NO_MEMORY();
    }
    ab_ref_init(&made->ref);
    made->destroy = destroy;
    made->backend = members[0]->backend;
    made->generation = ab_fork_generation();
    made->group->count = count;
    for (size_t i = 0; i < count; i++) {
        assert(members[i]->backend == made->backend && !members[i]->group);
        ab_device_retain(made->group->members[i] = members[i]);
    }
    ab_status status = describe(made->group);
    if (status == AB_OK)
        *device = made;
    else
        destroy(made);
    return status;
}
