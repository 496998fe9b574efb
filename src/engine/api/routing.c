#include "engine/api/routing.h"

#include <stdio.h>

#include "base/text.h"
#include "device/stream/state.h"

// One argument that is on a member of the model's group.
typedef struct tie {
    const char *role, *name; // only a tensor has a name
    size_t member;
} tie;

typedef struct tie_text {
    char text[sizeof(ab_name_string) + 64];
} tie_text;

// The member's number tells two instances of one device apart.
static tie_text describe(const ab_device_group *group, tie found) {
    tie_text result;
    const char *quote = found.name ? "'" : "";
    snprintf(result.text, sizeof result.text, "%s%s%s%s is on %s (member %zu)", found.role, quote,
             ab_short_name(found.name ? found.name : "").text, quote, group->members[found.member]->name,
             found.member);
    return result;
}

// What is on no member ties nothing, and is left to the request's own checks.
static ab_status add_tie(const ab_device_group *group, const ab_device *device, tie next, tie *first) {
    while (next.member < group->count && group->members[next.member] != device)
        next.member++;
    if (next.member == group->count)
        return AB_OK;
    if (!first->role)
        *first = next;
    if (first->member != next.member)
        return AB_FAIL(AB_INVALID_ARGUMENT, "%s, but %s, and a request runs on one device",
                       describe(group, *first).text, describe(group, next).text);
    return AB_OK;
}

static ab_status find_tie(const ab_model *model, const ab_ties *ties, tie *first) {
    const ab_device_group *group = model->device->group;
    if (ties->state)
        AB_TRY(add_tie(group, ties->state->device, (tie){.role = "the state"}, first));
    if (ties->stream.id != 0)
        AB_TRY(add_tie(group, ab_stream_device(ties->stream), (tie){.role = "the stream"}, first));
    for (size_t i = 0; ties->inputs && i < ties->input_count; i++) {
        const ab_input *input = &ties->inputs[i];
        if (ab_tensor_ties_request(input->tensor))
            AB_TRY(add_tie(group, input->tensor->device, (tie){"input ", input->name, 0}, first));
    }
    for (size_t i = 0; ties->outputs && i < ties->output_count && ab_model_output(model, i); i++)
        if (ab_tensor_ties_request(ties->outputs[i]))
            AB_TRY(add_tie(group, ties->outputs[i]->device,
                           (tie){"output ", ab_model_output(model, i)->name, 0}, first));
    return AB_OK;
}

ab_status ab_find_tied_replica(ab_model *model, const ab_ties *ties, ab_replica **replica) {
    const ab_device_group *group = model->device->group;
    *replica = group ? NULL : model->replicas;
    tie found = {0};
    AB_TRY(group ? find_tie(model, ties, &found) : AB_OK);
    if (!found.role)
        return AB_OK;
    ab_status health = ab_device_health(group->members[found.member]);
    if (health != AB_OK)
        return AB_FAIL_WITHIN(health, "%s, which is lost", describe(group, found).text);
    *replica = ab_replica_on(&model->set, group->members[found.member]);
    assert(*replica); // only a lost member has none
    return AB_OK;
}

ab_status ab_route(ab_model *model, const ab_ties *ties, ab_replica **replica) {
    AB_TRY(ab_find_tied_replica(model, ties, replica));
    if (!*replica)
        *replica = ab_replica_for_request(&model->set);
    return *replica ? AB_OK : ab_fail_all_lost(model);
}

ab_status ab_fail_all_lost(const ab_model *model) {
    ab_status health = ab_device_health(model->device);
    return health != AB_OK ? health : AB_FAIL(AB_INTERNAL, "a lost device has recovered");
}
