#include "engine/simulator.h"

#include <math.h>

#include "base/checked.h"
#include "common/onnx_writer.h"
#include "testing.h"

enum { MOST_MERGED = 64, SPARE_LANES = 4, QUEUE_CAPACITY = 4096, MOST_EVENTS = 1024 };
// What the host's threads cost, in nanoseconds. A caller's own work between requests varies by half of it.
enum { WAKE_LATENCY = 25000, WAKE_EACH = 2000, THINK = 10000 };

typedef struct request {
    ab_time arrival;
    int64_t rows;
} request;

// A request's arrival if `count` is 0, and otherwise the end of a batch.
typedef struct event {
    ab_time time, started;
    int model;
    bool by_caller;
    int64_t count, rows;
    double work_in_flight;
    double arrival_sum, first_arrival;
} event;

typedef struct queue {
    sim_load load;
    ab_traffic traffic;
    double work_in_flight;
    request ring[QUEUE_CAPACITY];
    int64_t pushed, taken, completed;
    // Totals since `measured_from`, which is the end of a batch.
    ab_time measured_from, latest_end;
    double batches, requests, rows, latency_sum;
    sim_result result;
} queue;

typedef struct simulation {
    const ab_driver_info *device;
    ab_time now, device_free;
    int busy_lanes, turn;
    int64_t requests;
    uint64_t random;
    queue queues[SIM_MODELS];
    event events[MOST_EVENTS]; // a binary heap by time
    size_t event_count;
} simulation;

static void schedule(simulation *sim, event added) {
    require(sim->event_count < MOST_EVENTS, "too many events");
    size_t at = sim->event_count++;
    for (; at > 0 && sim->events[(at - 1) / 2].time > added.time; at = (at - 1) / 2)
        sim->events[at] = sim->events[(at - 1) / 2];
    sim->events[at] = added;
}

static event take_next_event(simulation *sim) {
    event first = sim->events[0], last = sim->events[--sim->event_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < sim->event_count; at = child) {
        child += child + 1 < sim->event_count && sim->events[child + 1].time < sim->events[child].time;
        if (last.time <= sim->events[child].time)
            break;
        sim->events[at] = sim->events[child];
    }
    sim->events[at] = last;
    return first;
}

// Between 0 and 1.
static double uniform(simulation *sim) {
    return fmax((random_unit(&sim->random) + 1.0) / 2, 1e-9);
}

static void schedule_arrival(simulation *sim, int model, double delay) {
    schedule(sim, (event){.time = sim->now + (ab_time)delay, .model = model});
}

static const request *first_of(const queue *q) {
    return &q->ring[q->taken % QUEUE_CAPACITY];
}

// This asks as schedule/batcher.c does.
static ab_time due_time(const simulation *sim, const queue *q) {
    const sim_model *model = q->load.model;
    int64_t waiting = q->pushed - q->taken;
    int lanes = sim->device->lanes + (q->traffic.running == 0 ? SPARE_LANES : 0);
    if (waiting == 0 || sim->busy_lanes >= lanes || waiting < q->load.fixed_size)
        return AB_NEVER;
    if (q->load.fixed_size > 0 || q->load.is_greedy || q->traffic.recent_concurrency <= waiting)
        return 0;
    int64_t rows = first_of(q)->rows;
    double free_rows = model->on_device.per_row > 0 ? model->on_device.fixed / model->on_device.per_row : 0;
    return ab_policy_due(
        &(ab_policy_input){.device = sim->device,
                           .traffic = &q->traffic,
                           .waiting = waiting,
                           .work = model->row_bytes * (double)rows,
                           .most = ab_max(1, ab_min(model->most_rows / rows, MOST_MERGED)),
                           .memory_bound = (int64_t)fmin(free_rows / (double)rows + 0.5, MOST_MERGED)});
}

static void take_requests(const simulation *sim, queue *q, event *batch) {
    int64_t most = q->load.fixed_size > 0 ? q->load.fixed_size : MOST_MERGED;
    batch->first_arrival = (double)first_of(q)->arrival;
    do {
        batch->rows += first_of(q)->rows;
        batch->arrival_sum += (double)first_of(q)->arrival;
        q->taken++;
    } while (++batch->count < most && q->taken < q->pushed &&
             batch->rows + first_of(q)->rows <= q->load.model->most_rows);
    q->result.worst_wait = fmax(q->result.worst_wait, (double)sim->now - batch->first_arrival);
}

static ab_time duration(sim_line line, int64_t rows) {
    return (ab_time)(line.fixed + line.per_row * (double)rows);
}

// A blocking caller launches the batch that its arrival makes due, but on the CPU only a batch of one.
static void launch(simulation *sim, int model, bool on_arrival) {
    queue *q = &sim->queues[model];
    event batch = {.model = model};
    take_requests(sim, q, &batch);
    batch.by_caller =
        on_arrival && q->load.callers > 0 && (batch.count == 1 || !sim->device->computes_on_caller);
    batch.started = sim->now + (batch.by_caller ? 0 : WAKE_LATENCY);
    batch.time = batch.started + duration(q->load.model->on_host, batch.rows);
    ab_time on_device = duration(q->load.model->on_device, batch.rows);
    if (on_device > 0)
        batch.time = sim->device_free = ab_max(batch.time, sim->device_free) + on_device;
    batch.work_in_flight = q->work_in_flight += q->load.model->row_bytes * (double)batch.rows;
    q->traffic.running += batch.count;
    sim->busy_lanes++;
    schedule(sim, batch);
}

// Launches what is due, with the models taking turns. Returns when to look again.
static ab_time dispatch(simulation *sim, int arrived_at) {
    ab_time earliest = AB_NEVER;
    for (int passed = 0; passed < SIM_MODELS;) {
        int model = (sim->turn + passed++) % SIM_MODELS;
        ab_time due = due_time(sim, &sim->queues[model]);
        earliest = ab_min(earliest, due);
        if (due == AB_NEVER || due > sim->now)
            continue;
        launch(sim, model, model == arrived_at);
        sim->turn = model + 1;
        arrived_at = -1;
        passed = 0;
        earliest = AB_NEVER;
    }
    return earliest;
}

static void arrive(simulation *sim, int model) {
    queue *q = &sim->queues[model];
    require(q->pushed - q->taken < QUEUE_CAPACITY, "%s: the queue grows without bound", q->load.model->name);
    bool is_large = q->load.large_rows > 0 && uniform(sim) < 0.25;
    q->ring[q->pushed++ % QUEUE_CAPACITY] = (request){sim->now, is_large ? q->load.large_rows : 1};
    ab_traffic_arrive(&q->traffic, sim->now);
    if (q->load.callers == 0)
        schedule_arrival(sim, model, -log(uniform(sim)) * 1e9 / q->load.rate);
}

static void measure(const simulation *sim, queue *q, const event *batch) {
    q->completed += batch->count;
    q->latest_end = sim->now;
    if (q->completed <= sim->requests / 4) {
        q->measured_from = sim->now;
        return;
    }
    q->batches++;
    q->requests += (double)batch->count;
    q->rows += (double)batch->rows;
    q->latency_sum += (double)sim->now * (double)batch->count - batch->arrival_sum;
    q->result.worst_latency = fmax(q->result.worst_latency, (double)sim->now - batch->first_arrival);
}

static void end_batch(simulation *sim, const event *batch) {
    queue *q = &sim->queues[batch->model];
    ab_traffic_end_batch(&q->traffic, batch->count, sim->now);
    ab_cost_observe(&q->traffic.cost, batch->work_in_flight, (double)(sim->now - batch->started));
    q->traffic.active -= batch->count;
    q->work_in_flight -= q->load.model->row_bytes * (double)batch->rows;
    sim->busy_lanes--;
    measure(sim, q, batch);
    for (int64_t i = 0; q->load.callers > 0 && i < batch->count; i++) {
        bool slept = !batch->by_caller || i < batch->count - 1;
        schedule_arrival(sim, batch->model,
                         WAKE_EACH * (double)i + (slept ? WAKE_LATENCY : 0) + THINK * (0.5 + uniform(sim)));
    }
}

static bool is_finished(const simulation *sim) {
    for (const queue *q = sim->queues; q < sim->queues + SIM_MODELS; q++)
        if (q->load.model && q->completed < sim->requests)
            return false;
    return true;
}

static void run(simulation *sim) {
    for (ab_time due = AB_NEVER; !is_finished(sim);) {
        require(sim->event_count > 0 || due != AB_NEVER, "requests wait for ever");
        if (sim->event_count == 0 || due < sim->events[0].time) {
            sim->now = due;
            due = dispatch(sim, -1);
            continue;
        }
        event next = take_next_event(sim);
        sim->now = next.time;
        if (next.count == 0)
            arrive(sim, next.model);
        else
            end_batch(sim, &next);
        due = dispatch(sim, next.count == 0 ? next.model : -1);
    }
}

void simulate(const sim_load loads[SIM_MODELS], int64_t requests, sim_result results[SIM_MODELS]) {
    static simulation sim;
    sim = (simulation){.device = loads[0].model->device, .now = AB_MILLISECONDS(1000), .requests = requests};
    for (int model = 0; model < SIM_MODELS && loads[model].model; model++) {
        sim.queues[model].load = loads[model];
        for (int i = 0; i < ab_max(loads[model].callers, 1); i++)
            schedule_arrival(&sim, model, (double)(WAKE_LATENCY * i));
    }
    run(&sim);
    for (int model = 0; model < SIM_MODELS && loads[model].model; model++) {
        const queue *q = &sim.queues[model];
        results[model] = q->result;
        results[model].rate = q->rows * 1e9 / (double)(q->latest_end - q->measured_from);
        results[model].mean_batch = q->requests / q->batches;
        results[model].mean_latency = q->latency_sum / q->requests;
    }
}
