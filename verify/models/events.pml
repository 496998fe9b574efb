/* Events and callbacks on one stream (src/device/event.c and callback.c). SIZE threads each launch work, add a
 * callback, and then record an event and wait for it, or leave it pending. The device may be
 * ruined at any moment. Each atomic step is a stretch under the stream's turn or under a lock. The
 * pooling of events is left to the explorer.
 *
 * Safety: a callback runs once, and after its work unless the device is ruined; a wait ends only after the
 * work and the callbacks before its event.
 * Liveness: every callback runs and every wait ends, also on a ruined device. */

/* A marker is how much work had been enqueued when it was recorded. */
#define REACHED(marker) (done >= marker || ruined)

byte enqueued, done;
bool ruined;

chan queue = [SIZE] of { byte, byte }; /* a marker, and the thread whose callback it is */
byte posted, returned;
byte work[SIZE], runs[SIZE];
byte finished;

active [SIZE] proctype thread() {
    byte marker, callbacks;
    atomic { _pid == enqueued -> enqueued++; work[_pid] = enqueued } /* they are alike, so one order will do */
    atomic { posted++; queue ! enqueued, _pid }
    if
    :: atomic { marker = enqueued; callbacks = posted }
        atomic { REACHED(marker) -> marker = 0 }
        atomic {
#ifndef BUG_WAIT_SKIPS_CALLBACKS
            returned >= callbacks;
#endif
            assert(runs[_pid] == 1 && REACHED(work[_pid]));
            callbacks = 0;
            finished++
        }
    :: finished++
    fi
}

active proctype courier() {
    byte marker, owner;
end:
    do
    :: queue ? marker, owner ->
        atomic {
#ifdef BUG_DRIVER_CALLS_BACK
            done >= marker; /* as with a host function of the driver's, which an error cancels */
#else
            REACHED(marker);
#endif
            assert(runs[owner] == 0 && REACHED(work[owner]));
            runs[owner]++;
            marker = 0;
            owner = 0
        }
        returned++
    od
}

active proctype device() {
end:
    do
    :: d_step { done < enqueued -> done++ }
    :: atomic { done < enqueued -> ruined = true; break }
    od
}

ltl all_finish { <> (finished == SIZE && returned == SIZE) }
