/* The batch queue with shutdown (src/engine/scheduler.c, dispatch.c and queue.c). SIZE callers each make one request,
 * blocking or submitted, perhaps cancel it, and let go of the device. The first may also close the model. SIZE - 1
 * runners share as many lanes with them. Whoever drops the last reference stops the scheduler, even a runner. Each
 * atomic step is a stretch under the scheduler's lock, and a sleeper wakes only when it is signalled.
 *
 * Safety: each request ends once, no more batches run than there are lanes, none runs after the model has closed, and
 * nothing is left at the stop.
 * Liveness: every request ends, even one that was held back to gather; every runner ends; the device closes. */
#define LANES (SIZE - 1)
#define ALL_RUNNERS ((1 << LANES) - 1)
#define COUNT(set) ((set & 1) + (set >> 1 & 1) + (set >> 2 & 1))

byte queued, completed; /* sets of requests */
byte asleep, ended;     /* sets of runners */
byte busy_lanes, running, references = SIZE;
bool refusing, closer_asleep, drained, stopping, closed;

/* While a share of the crowd is running, the next batch gathers a share too. */
#define SHARE 2
#ifdef BUG_GATHERS_FOR_EVER
#define SHOULD_LAUNCH(waiting) (waiting >= SHARE)
#else
#define SHOULD_LAUNCH(waiting) (waiting >= SHARE || running < SHARE)
#endif
#define CAN_DISPATCH (queued != 0 && busy_lanes < LANES && SHOULD_LAUNCH(COUNT(queued)))
#define ACTIVE (queued != 0 || running > 0)

inline begin_batch(count) {
    assert(busy_lanes < LANES && !drained);
    busy_lanes++;
    running = running + count
}

inline end_batch(count) {
    busy_lanes--;
    running = running - count;
    closer_asleep = closer_asleep && ACTIVE
}

inline wake_runner() {
    if
    :: CAN_DISPATCH && (asleep & 1) -> asleep = asleep & ~1
    :: CAN_DISPATCH && (asleep & 2) -> asleep = asleep & ~2
    :: else
    fi
}

inline complete(requests) {
    assert((completed & requests) == 0);
    completed = completed | requests
}

/* `self` is the calling runner, as a set. */
inline let_go(count, self) {
    if
    :: atomic { references > count -> references = references - count }
    :: atomic { references == count -> references = 0 }
        atomic { assert(queued == 0 && busy_lanes == 0); stopping = true; asleep = 0 }
#ifdef BUG_JOINS_ITSELF
        (ended == ALL_RUNNERS);
#else
        ((ended | self) == ALL_RUNNERS);
#endif
        closed = true
    fi
}

active [LANES] proctype runner() {
    byte me = 1 << _pid, batch, count;
    do
    :: atomic { stopping -> ended = ended | me; break }
    :: atomic { !stopping && !CAN_DISPATCH -> asleep = asleep | me }
        !(asleep & me)
    :: atomic {
            !stopping && CAN_DISPATCH ->
            if
            :: batch = queued                  /* they all merge */
            :: batch = queued & ~(queued - 1)  /* none does */
            fi;
            count = COUNT(batch);
            queued = queued & ~batch;
            begin_batch(count);
            wake_runner()
        }
        atomic { end_batch(count) }
        atomic { complete(batch); batch = 0 }
        let_go(count, me);
        count = 0
    od
}

inline withdraw(requests) {
    complete(requests);
    references = references - COUNT(requests);
    queued = queued & ~requests;
    closer_asleep = false;
    wake_runner()
}

inline close_model() {
    atomic {
        refusing = true;
        if
        :: withdraw(queued)
        :: skip
        fi
    }
    do
    :: atomic { ACTIVE -> closer_asleep = true }
        !closer_asleep
    :: atomic { !ACTIVE -> drained = true; break }
    od
}

/* A queued request holds a reference of its own. */
active [SIZE] proctype caller() {
    byte me = 1 << (_pid - LANES), batch;
    if
    :: atomic { refusing -> complete(me) }
    :: atomic { /* a blocking run on its own thread, with whatever has gathered */
            !refusing && busy_lanes < LANES && SHOULD_LAUNCH(COUNT(queued) + 1) ->
            batch = queued | me;
            queued = 0;
            begin_batch(COUNT(batch))
        }
        atomic {
            end_batch(COUNT(batch));
#ifndef BUG_FORGETS_TO_WAKE
            wake_runner();
#endif
            complete(batch);
            references = references - (COUNT(batch) - 1);
            batch = 0
        }
    :: atomic { !refusing -> references++; queued = queued | me; wake_runner() }
        if
        :: skip -> (completed & me)
        :: atomic { queued & me -> withdraw(me) }
        :: skip
        fi
    fi;
    if
    :: me == 1 -> close_model()
    :: skip
    fi;
    let_go(1, 0)
}

ltl all_finish { <> (closed && ended == ALL_RUNNERS && completed == (1 << SIZE) - 1) }
