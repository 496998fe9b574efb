#include "engine/groups.h"

#include "device/lifetime/group.h"
#include "engine/api/model.h"

ab_status open_faulty_group(size_t count, ab_device **group) {
    const ab_device_options options = {.size = sizeof options, .lanes = 1};
    ab_device *members[AB_MAX_MEMBERS] = {NULL};
    ab_status status = AB_OK;
    for (size_t i = 0; status == AB_OK && i < count; i++)
        status = gpu_is_mock() ? faulty_open_mock(&options, &members[i])
                               : faulty_open(backend_name, &options, &members[i]);
    if (status == AB_OK)
        status = ab_device_group_create(members, count, group);
    for (size_t i = 0; i < count; i++)
        ab_device_release(members[i]);
    return status;
}

served serve(size_t count, model_kind kind, int64_t rows) {
    served s = {.count = count};
    assert_ok(open_faulty_group(count, &s.group));
    for (size_t i = 0; i < count; i++)
        s.members[i] = ab_device_member(s.group, i);
    s.model = load_model(s.group, kind,
                         &(ab_model_options){.size = sizeof(ab_model_options), .reproducible = true});
    s.x = make_input(s.model, rows, DEFAULT_LENGTH, 1);
    assert_ok(run_x(s.model, s.x, &s.wanted));
    return s;
}

// A moved request may end before its mover has taken it off the lost member's count.
void served_close(served *s) {
    for (size_t i = 0; i < s->count; i++)
        EVENTUALLY(outstanding_on(s->members[i]) == 0);
    release_tensors(s->x, s->wanted);
    ab_model_release(s->model);
    ab_device_release(s->group);
}

void occupy_members(const served *s, ab_future **running) {
    for (size_t i = 0; i < s->count; i++)
        set_fill(s->model, i, 0);
    for (size_t i = 0; i < s->count; i++) {
        faulty_hold_launches(s->members[i]);
        running[i] = submit_served(s, NULL);
        assert_true(faulty_await_launches(s->members[i], 1, PATIENCE));
        set_fill(s->model, i, 0);
    }
}

void set_fill(ab_model *model, size_t index, int64_t fill) {
    atomic_store_explicit(&model->replicas[index].fill, fill, memory_order_relaxed);
}

void resume_members(const served *s) {
    for (size_t i = 0; i < s->count; i++)
        faulty_resume(s->members[i]);
}

ab_future *submit_served(const served *s, const ab_submit_options *options) {
    ab_future *future;
    CHECK_OK(submit_x(s->model, s->x, options, &future));
    return future;
}

bool ends_right(const served *s, ab_future *future) {
    bool is_right = ab_future_status(future) == AB_OK && same_bits(ab_future_output(future, 0), s->wanted);
    ab_future_release(future);
    return is_right;
}

bool runs_right(const served *s) {
    ab_tensor *y = NULL;
    bool is_right = run_x(s->model, s->x, &y) == AB_OK && same_bits(y, s->wanted);
    ab_tensor_release(y);
    return is_right;
}

uint64_t requests_on(const ab_model *model, const ab_device *member) {
    const ab_replica *replica = ab_replica_on(&model->set, member);
    CHECK(replica);
    ab_mutex_lock(&replica->scheduler->lock);
    uint64_t requests = replica->queue.stats.requests;
    ab_mutex_unlock(&replica->scheduler->lock);
    return requests;
}

long outstanding_on(ab_device *member) {
    ab_scheduler *scheduler;
    CHECK_OK(ab_scheduler_of(member, &scheduler));
    return atomic_load_explicit(&scheduler->routed, memory_order_relaxed);
}
