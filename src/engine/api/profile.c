// Times a model's steps. Each becomes a program of its own, whose blocking launch says how long it held the
// device. So this holds for any back end. The steps run in their usual order, and meet the data and the
// caches that they would in a request.
#include <abreast/profile.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/map.h"
#include "device/memory/copier.h"
#include "engine/api/routing.h"
#include "engine/execute/segments.h"
#include "engine/request/padding.h"
#include "engine/request/tokens.h"
#include "engine/schedule/completion.h"

// Its maker's until it is handed out, and then immutable.
struct ab_profile {
    int rounds;
    ab_arena arena; // the steps and their text
    AB_ARRAY(ab_step_time *) steps;
    ab_map by_text;
    ab_tracked tracked;
};

// A program of one step, or of none.
typedef struct trial {
    ab_program *program;
    ab_executable *executable;
    int64_t least, not_finite;
} trial;

// A plan that a lane has just launched, with the slots as they were.
typedef struct launched {
    ab_profile *profile;
    const ab_plan *plan;
    ab_backend_stream *stream;
    const ab_place *slots;
    size_t slot_count;
} launched;

static void append_dims(ab_text *text, const ab_layout *layout) {
    if (layout->rank == 0)
        ab_text_append(text, "scalar");
    for (int axis = 0; axis < layout->rank; axis++)
        ab_text_append(text, "%s%" PRId64, axis ? "x" : "", layout->dims[axis]);
}

// The node, the kind and the shapes, each with its terminator.
static void describe(const ab_step *step, ab_text *text) {
    ab_text_append(text, "%s%c%s%c", step->node_name ? step->node_name : "(output)", '\0',
                   ab_primitive_name(step->primitive.kind), '\0');
    const char *separator = "";
    for (int i = 0; i < AB_MAX_INPUTS; i++) {
        if (!ab_operand_present(&step->inputs[i]))
            continue;
        ab_text_append(text, "%s", separator);
        append_dims(text, &step->inputs[i].layout);
        separator = ", ";
    }
    ab_text_append(text, "%s-> %s ", *separator ? " " : "", ab_dtype_name(step->output.layout.dtype));
    append_dims(text, &step->output.layout);
    if (!text->failed)
        ab_text_mend(text->data);
}

static ab_status find_or_add(ab_profile *profile, const ab_text *text, ab_step_time **result) {
    if ((*result = ab_map_get(&profile->by_text, text->data, text->length)))
        return AB_OK;
    ab_step_time *time = *result = AB_ARENA_NEW(&profile->arena, ab_step_time, 1);
    const char *node = ab_arena_string(&profile->arena, text->data, text->length);
    if (!time || !node)
        return AB_FAIL_NO_MEMORY();
    const char *kind = node + strlen(node) + 1;
    *time =
        (ab_step_time){.size = sizeof *time, .node = node, .kind = kind, .shapes = kind + strlen(kind) + 1};
    AB_TRY(ab_map_put(&profile->by_text, node, text->length, time));
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers
    return AB_ARRAY_PUSH(&profile->steps, time);
}

static ab_status count_step(ab_profile *profile, const ab_step *step, int64_t nanoseconds,
                            int64_t not_finite) {
    ab_text text = {0};
    describe(step, &text);
    ab_step_time *time;
    ab_status status = text.failed ? AB_FAIL_NO_MEMORY() : find_or_add(profile, &text, &time);
    ab_free(text.data);
    AB_TRY(status);
    time->runs++;
    time->nanoseconds += nanoseconds;
    time->not_finite += not_finite;
    return AB_OK;
}

static ab_status trial_init(trial *made, const launched *on, const ab_step *steps, size_t count) {
    const ab_device *device = ab_plan_device(on->plan);
    ab_program_options options = ab_plan_options(on->plan);
    size_t scratch_bytes = 0;
    made->least = INT64_MAX;
    AB_TRY(device->backend->program_create(device->driver, steps, count, &options, &scratch_bytes,
                                           &made->program));
    if (scratch_bytes > on->plan->ports_offset - on->plan->scratch_offset)
        return AB_FAIL(AB_INTERNAL, "a step needs more scratch space alone than in its plan");
    if (!device->backend->executable_create)
        return AB_OK;
    return device->backend->executable_create(device->driver, on->stream, made->program, on->slots,
                                              on->slot_count, true, &made->executable);
}

static void trial_deinit(trial *done, const ab_device *device) {
    if (done->executable)
        device->backend->executable_destroy(device->driver, done->executable);
    if (done->program)
        device->backend->program_destroy(device->driver, done->program);
}

static ab_status trial_run(trial *next, const launched *on) {
    const ab_device *device = ab_plan_device(on->plan);
    ab_interval held;
    ab_launch work = {.program = next->program,
                      .executable = next->executable,
                      .slots = on->slots,
                      .slot_count = on->slot_count,
                      .finished = &held,
                      .most_cores = on->plan->compiled->options.threads_per_request};
    AB_TRY(device->backend->launch(device->driver, on->stream, &work));
    next->least = ab_min(next->least, held.end - held.begin);
    return AB_OK;
}

// Reads the result of a step that has just run. Only a copy's is not dense, and it makes no new numbers.
static ab_status count_not_finite(const launched *on, const ab_step *step, int64_t *count) {
    const ab_operand *output = &step->output;
    const ab_dtype dtype = output->layout.dtype;
    if (!ab_dtype_is_float(dtype) || step->primitive.kind == AB_COPY)
        return AB_OK;
    const size_t size = ab_dtype_size(dtype), bytes = (size_t)ab_layout_elements(&output->layout) * size;
    const ab_place place = ab_place_advance(on->slots[output->slot], output->offset);
    const ab_temporary copy = ab_temporary_alloc(place.host ? 0 : bytes);
    ab_status status = !copy.data   ? AB_FAIL_NO_MEMORY()
                       : place.host ? AB_OK
                                    : ab_device_copy(ab_plan_device(on->plan),
                                                     &(ab_transfer){place, {.host = copy.data}, bytes});
    const char *elements = place.host ? place.host : copy.data;
    for (size_t at = 0; status == AB_OK && at < bytes; at += size)
        *count += !isfinite(ab_element_load(dtype, elements + at));
    ab_temporary_free(copy);
    return status;
}

// The last trial has no step. It shows what a launch costs by itself, which a request pays only once.
static ab_status time_steps(const launched *on, const ab_step *steps, size_t count, trial *trials) {
    for (size_t i = 0; i <= count; i++)
        AB_TRY(trial_init(&trials[i], on, i < count ? &steps[i] : NULL, i < count));
    for (size_t i = 0; i < count; i++) {
        AB_TRY(trial_run(&trials[i], on));
        AB_TRY(count_not_finite(on, &steps[i], &trials[i].not_finite));
    }
    for (int round = 0; round < on->profile->rounds; round++)
        for (size_t i = 0; i <= count; i++)
            AB_TRY(trial_run(&trials[i], on));
    for (size_t i = 0; i < count; i++)
        AB_TRY(count_step(on->profile, &steps[i], ab_max(trials[i].least - trials[count].least, 0),
                          trials[i].not_finite));
    return AB_OK;
}

static ab_status profile_launch(void *profile, const ab_plan *plan, ab_backend_stream *stream,
                                const ab_place *slots, size_t slot_count) {
    ab_schedule schedule;
    AB_TRY(ab_plan_bind(plan, &schedule));
    size_t count = schedule.steps.count;
    trial *trials = AB_NEW_ARRAY(trial, count + 1);
    launched on = {profile, plan, stream, slots, slot_count};
    ab_status status = trials ? time_steps(&on, schedule.steps.items, count, trials) : AB_FAIL_NO_MEMORY();
    for (size_t i = 0; trials && i <= count; i++)
        trial_deinit(&trials[i], ab_plan_device(plan));
    ab_free(trials);
    ab_schedule_deinit(&schedule);
    return status;
}

// The request runs whole, however large it is, so that the profile shows the shapes that were asked for.
static ab_status run_profiled(ab_scheduler *scheduler, ab_request *request, ab_profile *profile) {
    AB_TRY(ab_request_make_outputs(request));
    AB_TRY(ab_request_as_tokens(request, NULL));
    AB_TRY(ab_request_pad(request));
    ab_lane *lane = ab_scheduler_borrow(scheduler, 0);
    lane->observer = profile_launch;
    lane->observer_context = profile;
    ab_run_report report;
    ab_status status = ab_run_batch(lane, &(ab_batch){&request, 1, .rows = request->rows}, &report);
    lane->observer = NULL;
    ab_request_refund_outputs(request);
    ab_mutex_lock(&scheduler->lock);
    ab_schedule_shrink_locked(scheduler, &scheduler->slots[0], report.lane_bytes, ab_clock_now());
    ab_mutex_unlock(&scheduler->lock);
    ab_scheduler_give_back(scheduler, lane);
    return status == AB_OK ? ab_error_raise(&request->outcome) : status;
}

ab_status ab_model_profile(ab_model *model, const ab_input *inputs, size_t input_count, int rounds,
                           ab_profile **profile) {
    AB_TRY(AB_CHECK_GIVEN(profile));
    *profile = NULL;
    AB_TRY(ab_model_in_this_process(&model));
    if (rounds < 1)
        return AB_FAIL(AB_INVALID_ARGUMENT, "rounds is %d; expected at least 1", rounds);
    if (model->compiled->function.run)
        return AB_FAIL(AB_UNSUPPORTED, "a batch function has no steps to profile");
    ab_replica *replica;
    AB_TRY(ab_route(model, &(ab_ties){.inputs = inputs, .input_count = input_count}, &replica));
    ab_profile *made = AB_NEW(ab_profile);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    made->rounds = rounds;
    ab_track(&made->tracked, "profile", AB_CALLER);

    int cancellation = ab_thread_defer_cancel();
    ab_request request;
    ab_status status = ab_request_init(&request, replica->instance, inputs, input_count);
    if (status == AB_OK)
        status = run_profiled(replica->scheduler, &request, made);
    ab_tokens_destroy(request.tokens);
    ab_request_deinit(&request);
    ab_thread_restore_cancel(cancellation);
    if (status == AB_OK)
        *profile = made;
    else
        ab_profile_release(made);
    return status;
}

const ab_step_time *ab_profile_step(const ab_profile *profile, size_t index) {
    return index < profile->steps.count ? profile->steps.items[index] : NULL;
}

void ab_profile_release(ab_profile *profile) {
    if (!profile)
        return;
    ab_untrack(&profile->tracked);
    ab_map_deinit(&profile->by_text);
    ab_free(profile->steps.items);
    ab_arena_deinit(&profile->arena);
    ab_free(profile);
}
