#include "engine/schedule/failover.h"

#include "engine/request/bounce.h"
#include "engine/schedule/admission.h"
#include "engine/schedule/completion.h"

static bool can_move(const ab_future *future) {
    const ab_request *request = &future->request;
    if (request->started != 0 || request->tokens || future->update || future->moved_to)
        return false;
    for (size_t port = 0; port < request->port_count; port++)
        if (ab_tensor_ties_request(request->ports[port].tensor))
            return false;
    return true;
}

// The requests still count as active in their old queue, so that closing waits for them while they are in
// none.
static void take_movable_locked(ab_replica *lost, ab_list *moving) {
    AB_ASSERT_LOCKED(&lost->scheduler->lock);
    AB_LIST_FOR_EACH (link, &lost->queue.futures) {
        ab_future *future = ab_future_at(link);
        const ab_replica *target = can_move(future) ? ab_replica_for_request(lost->set) : NULL;
        if (!target)
            continue;
        ab_batcher_move(future, moving);
        future->moved_to = target->scheduler;
        ab_count_routed(target->scheduler, 1);
        if (future->is_counted)
            ab_scheduler_retain(target->scheduler);
    }
}

// Once the target has accepted the request, the future may be gone.
static bool move(ab_future *future, const ab_replica *lost) {
    ab_replica *target = ab_replica_on(lost->set, future->moved_to->device);
    ab_release_bounces(&future->request); // they are the lost device's
    future->has_bounced_outputs = false;
    bool is_accepted = ab_readmit(future, target) == AB_OK;
    ab_count_routed(is_accepted ? lost->scheduler : target->scheduler, -1);
    return is_accepted;
}

// The moved requests may be all that keeps the model alive, and may end at any moment.
bool ab_fail_over_and_unlock(ab_replica *replica) {
    ab_scheduler *scheduler = replica->scheduler;
    if (replica->queue.is_closed || !ab_device_is_lost(scheduler->device))
        return false;
    ab_error loss;
    ab_error_capture(AB_DEVICE_ERROR, &loss);
    ab_list moving, refused;
    ab_list_init(&moving);
    ab_list_init(&refused);
    take_movable_locked(replica, &moving);
    if (ab_list_empty(&moving))
        return false;
    ab_ref_retain(&replica->set->ref);
    ab_mutex_unlock(&scheduler->lock);

    int64_t moved = 0;
    for (ab_list *link; (link = ab_list_pop(&moving));) {
        if (move(ab_future_at(link), replica))
            moved++;
        else
            ab_list_append(&refused, link);
    }
    ab_mutex_lock(&scheduler->lock);
    replica->queue.traffic.active -= moved;
    ab_withdraw_locked(scheduler, &refused, loss.status, loss.message);
    ab_mutex_unlock(&scheduler->lock);
    ab_replica_set_release(replica->set);
    return true;
}
