#include "engine/schedule/batcher.h"

#include "base/checked.h"

// Bounds the time under the lock when a long queue holds few of the requests that are sought.
enum { MAX_EXAMINED = 4 * AB_MAX_MERGED };

// Until a batch has run, a model is taken to need no memory but its ports'.
void ab_model_queue_init(ab_model_queue *queue, const ab_driver_info *device) {
    *queue = (ab_model_queue){.bounds.most = (double)device->batch_bytes};
    ab_list_init(&queue->futures);
    ab_list_init(&queue->link);
}

static const ab_request *first_of(const ab_model_queue *queue) {
    return &ab_future_at(queue->futures.next)->request;
}

static void insert(ab_batcher *batcher, ab_future *future) {
    ab_model_queue *queue = future->queue;
    if (ab_list_empty(&queue->futures))
        ab_list_append(&batcher->round_robin, &queue->link);
    ab_list *position = &queue->futures;
    while (position->previous != &queue->futures &&
           ab_future_at(position->previous)->sort_key > future->sort_key)
        position = position->previous;
    ab_list_insert_before(position, &future->link);
    future->is_queued = true;
    queue->queued++;
}

static void unqueue(ab_future *future) {
    assert(future->is_queued);
    ab_list_remove(&future->link);
    future->is_queued = false;
    if (--future->queue->queued == 0)
        ab_list_remove(&future->queue->link);
}

// The key uses `last_activity`, which never goes back, so among equal priorities `insert` stops at the tail.
// A request's own time of arrival is read before the lock, and under contention could sort far from the tail.
static ab_time sort_key_of(const ab_future *future) {
    int64_t levels = ab_max(ab_min(future->priority, AB_MAX_PRIORITY), -AB_MAX_PRIORITY);
    return future->queue->traffic.last_activity - levels * AB_PRIORITY_STEP;
}

static uint64_t hash_sizes(const ab_request *request) {
    const ab_compiled *compiled = ab_request_compiled(request);
    size_t length = request->length > 0 ? compiled->graph->packing->length : SIZE_MAX;
    uint64_t hash = 0;
    for (size_t i = 0; i < compiled->symbol_count; i++)
        if (i != compiled->batching.symbol && i != length)
            hash = hash * 0x100000001B3U + (uint64_t)request->symbols[i];
    return hash;
}

static double work_of(const ab_request *request) {
    double work = request->row_bytes * (double)request->rows;
    return work > 1 ? work : 1;
}

static void note_sizes(ab_model_queue *queue, const ab_request *request) {
    uint64_t shape = hash_sizes(request);
    bool shapes_vary = shape != queue->latest_shape, lengths_vary = request->length != queue->latest_length;
    if (!shapes_vary && !lengths_vary && !queue->shapes_vary && !queue->lengths_vary)
        return; // which leaves their cache line shared
    queue->latest_shape = shape;
    queue->latest_length = request->length;
    queue->shapes_vary = shapes_vary;
    queue->lengths_vary = lengths_vary;
    if (request->length > 0)
        queue->mean_packable_work += (work_of(request) - queue->mean_packable_work) / 8;
}

void ab_batcher_push(ab_batcher *batcher, ab_future *future) {
    ab_model_queue *queue = future->queue;
    ab_traffic_arrive(&queue->traffic, future->request.arrival);
    note_sizes(queue, &future->request);
    future->sort_key = sort_key_of(future);
    insert(batcher, future);
}

void ab_batcher_block(ab_batcher *batcher, ab_future *future) {
    ab_list_append(&batcher->blocked, &future->link);
    ab_list_append(&future->update->state->waiting, &future->update->link);
    future->is_queued = future->is_blocked = true;
    future->queue->blocked++;
}

static void unblock(ab_future *future) {
    ab_list_remove(&future->link);
    ab_list_remove(&future->update->link);
    future->is_queued = future->is_blocked = false;
}

ab_future *ab_batcher_unblock(ab_state *state) {
    if (ab_list_empty(&state->waiting))
        return NULL;
    ab_future *future =
        AB_CONTAINER_OF(AB_CONTAINER_OF(state->waiting.next, ab_update, link)->request, ab_future, request);
    unblock(future);
    return future;
}

void ab_batcher_move(ab_future *future, ab_list *list) {
    if (future->is_blocked) {
        unblock(future);
        future->queue->blocked--;
        future->queue->traffic.active++;
    } else {
        unqueue(future);
    }
    ab_list_append(list, &future->link);
}

// The first queued request of the same model that is under half of what is left of this one, or NULL.
// Requests of like size do not make way for each other, since all of them would then finish late.
static const ab_future *find_smaller(const ab_future *future) {
    const ab_request *request = &future->request;
    double left = request->row_bytes * (double)(request->rows - request->rows_done);
    size_t examined = 0;
    AB_LIST_FOR_EACH (link, &future->queue->futures) {
        if (ab_future_at(link)->request.bytes < left / 2)
            return ab_future_at(link);
        if (++examined == MAX_EXAMINED)
            break;
    }
    return NULL;
}

// The round robin lets other models go first, so only a smaller request of its own model costs it its place.
void ab_batcher_requeue(ab_batcher *batcher, ab_future *future) {
    const ab_future *smaller = find_smaller(future);
    if (smaller)
        future->sort_key = ab_max(sort_key_of(future), smaller->sort_key);
    future->deadline = AB_NEVER;
    insert(batcher, future);
}

// A prompt that repays the reading of the weights by itself would only hold up the steps that it merged with.
static bool is_long_prompt(const ab_request *request, ab_merge_bounds bounds) {
    return request->rows > 1 && ab_request_compiled(request)->graph->page_table &&
           work_of(request) > 2 * bounds.memory_bound;
}

static int64_t most_rows(const ab_request *request, ab_merge_bounds bounds) {
    const ab_compiled *compiled = ab_request_compiled(request);
    if (!ab_compiled_merges(compiled) || request->started != 0 || is_long_prompt(request, bounds))
        return 0;
    if (compiled->options.max_batch > 0)
        return compiled->options.max_batch;
    double rows = bounds.most / request->row_bytes;
    return rows < INT32_MAX ? (int64_t)rows : INT32_MAX;
}

int64_t ab_most_merged(const ab_request *request, ab_merge_bounds bounds) {
    return ab_max(1, ab_min(most_rows(request, bounds) / ab_max(request->rows, 1), AB_MAX_MERGED));
}

static ab_time due_time(const ab_model_queue *queue) {
    if (queue->is_closed || queue->traffic.recent_concurrency <= queue->queued)
        return 0; // every recent caller is queued already
    const ab_request *first = first_of(queue);
    // A packed batch holds requests of any length, so its first says little about the others.
    bool is_mixed = first->length > 0 && queue->lengths_vary;
    double work = is_mixed ? queue->mean_packable_work : work_of(first);
    double memory_bound = queue->bounds.memory_bound / work + 0.5;
    return ab_policy_due(&(ab_policy_input){
        .device = &first->instance->device->info,
        .traffic = &queue->traffic,
        .waiting = queue->queued,
        .work = work,
        .most = ab_most_merged(first, queue->bounds),
        .memory_bound = memory_bound < AB_MAX_MERGED ? (int64_t)memory_bound : AB_MAX_MERGED});
}

// With a lane free, nobody needs this request's lane. But the policy may be holding a smaller request back
// until one of the model's batches ends, and without a yield that would be after the last slice.
bool ab_batcher_should_yield(const ab_batcher *batcher, const ab_future *future, bool has_free_lane) {
    if (has_free_lane)
        return find_smaller(future) && due_time(future->queue) == AB_NEVER;
    const ab_list *models = &batcher->round_robin, *own = &future->queue->link;
    bool other_models_wait = !ab_list_empty(models) && (models->next != own || models->previous != own);
    return other_models_wait || find_smaller(future);
}

ab_model_queue *ab_batcher_next(ab_batcher *batcher, bool only_idle, ab_time *due) {
    *due = AB_NEVER;
    AB_LIST_FOR_EACH (link, &batcher->round_robin) {
        ab_model_queue *queue = AB_CONTAINER_OF(link, ab_model_queue, link);
        if (only_idle && queue->traffic.running > 0)
            continue;
        *due = ab_min(*due, due_time(queue));
        if (*due == 0 || (*due != AB_NEVER && *due <= ab_clock_now()))
            return queue;
    }
    return NULL;
}

bool ab_batcher_has_idle_model(const ab_batcher *batcher) {
    AB_LIST_FOR_EACH (link, &batcher->round_robin)
        if (AB_CONTAINER_OF(link, ab_model_queue, link)->traffic.running == 0)
            return true;
    return false;
}

bool ab_batcher_is_in_next_batch(const ab_future *future) {
    const ab_model_queue *queue = future->queue;
    const ab_request *first = first_of(queue);
    return first == &future->request || (queue->queued <= ab_most_merged(first, queue->bounds) &&
                                         ab_requests_can_merge(first, &future->request));
}

// What kept the requests that a batch passed over out of it.
typedef struct obstacles {
    bool shapes, size;
} obstacles;

// With a lane free for each, requests that could not merge never meet in the queue. So those that are running
// count as company too.
static void count_unmerged(ab_model_queue *queue, const ab_request *request, obstacles met) {
    ab_stats *stats = &queue->stats;
    bool has_company = queue->traffic.active > 1;
    if (!ab_compiled_merges(ab_request_compiled(request)))
        stats->unmerged_by_model++;
    else if (met.shapes || (has_company && queue->shapes_vary))
        stats->unmerged_by_shape++;
    else if (met.size || (has_company && ab_most_merged(request, queue->bounds) == 1))
        stats->unmerged_by_size++;
    else
        stats->unmerged_alone++;
}

// A batch as it is being formed.
typedef struct gathering {
    const ab_request *first;
    double room; // in the unit of `size_in_batch`
    ab_sequence_totals totals;
} gathering;

static double size_in_batch(const ab_request *request) {
    return (double)request->rows *
           (ab_request_compiled(request)->options.max_batch > 0 ? 1 : request->row_bytes);
}

static double capacity_for(const ab_request *first, ab_merge_bounds bounds) {
    int max_batch = ab_request_compiled(first)->options.max_batch;
    return most_rows(first, bounds) == 0 ? 0 : max_batch > 0 ? max_batch : bounds.most;
}

// A packed batch's masks have room for the longest sequence in every row. So a very long request takes only a
// few short ones along.
static bool lengths_suit(ab_sequence_totals totals) {
    enum { MOST_ROOM_PER_TOKEN = 4, NEGLIGIBLE_ROOM = 4096 };
    int64_t room = totals.sequences * totals.longest;
    return room == totals.tokens || (totals.tokens <= AB_MAX_PACKED_TOKENS &&
                                     room <= MOST_ROOM_PER_TOKEN * totals.tokens + NEGLIGIBLE_ROOM);
}

static bool joins(const gathering *batch, const ab_request *request, ab_merge_bounds bounds, obstacles *met) {
    if (request->started != 0)
        return false;
    bool is_alike = ab_requests_can_merge(batch->first, request) &&
                    lengths_suit(ab_sequence_totals_with(batch->totals, request));
    bool fits = size_in_batch(request) <= batch->room && !is_long_prompt(request, bounds);
    met->shapes |= !is_alike;
    met->size |= is_alike && !fits;
    return is_alike && fits;
}

static void add_to_batch(gathering *batch, const ab_request *request, ab_merge_bounds bounds) {
    if (!batch->first)
        *batch = (gathering){.first = request, .room = capacity_for(request, bounds)};
    batch->room -= size_in_batch(request);
    batch->totals = ab_sequence_totals_with(batch->totals, request);
}

size_t ab_batcher_take(ab_batcher *batcher, ab_model_queue *queue, ab_future *taken[AB_MAX_MERGED],
                       ab_list *expired) {
    ab_list_remove(&queue->link);
    ab_list_append(&batcher->round_robin, &queue->link);
    gathering batch = {.room = 1}; // the first request is taken whatever its size
    size_t count = 0, examined = 0;
    obstacles met = {false, false};
    AB_LIST_FOR_EACH (link, &queue->futures) {
        ab_future *future = ab_future_at(link);
        const ab_request *request = &future->request;
        if (batch.room <= 0 || count == AB_MAX_MERGED || ++examined > MAX_EXAMINED)
            break;
        if (future->deadline != AB_NEVER && future->deadline <= ab_clock_now()) {
            ab_batcher_move(future, expired);
        } else if (count == 0 || joins(&batch, request, queue->bounds, &met)) {
            add_to_batch(&batch, request, queue->bounds);
            unqueue(future);
            taken[count++] = future;
        }
    }
    if (count == 1 && taken[0]->request.started == 0)
        count_unmerged(queue, &taken[0]->request, met);
    return count;
}

static ab_time expire_among(ab_list *futures, ab_time now, ab_list *expired) {
    ab_time earliest = AB_NEVER;
    AB_LIST_FOR_EACH (link, futures) {
        if (ab_future_at(link)->deadline > now)
            earliest = ab_min(earliest, ab_future_at(link)->deadline);
        else
            ab_batcher_move(ab_future_at(link), expired);
    }
    return earliest;
}

ab_time ab_batcher_expire(ab_batcher *batcher, ab_time now, ab_list *expired) {
    ab_time earliest = expire_among(&batcher->blocked, now, expired);
    AB_LIST_FOR_EACH (member, &batcher->round_robin)
        earliest = ab_min(
            earliest, expire_among(&AB_CONTAINER_OF(member, ab_model_queue, link)->futures, now, expired));
    return earliest;
}
