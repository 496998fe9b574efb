// Keeps the library's threads out of an interpreter that is exiting.
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>

// Twice the passes that are out, plus SHUT. One word, so that a pass is either counted or refused. Returning
// a pass releases and shutting acquires, so tear-down follows the holder's last use of the interpreter.
static atomic_long gate;
enum { SHUT = 1, PASS = 2 };

// The holders do not exist in a forked child.
static void forget_passes(void) {
    atomic_fetch_and_explicit(&gate, SHUT, memory_order_relaxed);
}

bool ab_py_gate_init(void) {
    return pthread_atfork(NULL, NULL, forget_passes) == 0 || PyErr_NoMemory();
}

bool ab_py_take_pass(void) {
    long seen = atomic_load_explicit(&gate, memory_order_relaxed);
    while (!(seen & SHUT) && !atomic_compare_exchange_weak_explicit(
                                 &gate, &seen, seen + PASS, memory_order_relaxed, memory_order_relaxed)) {
    }
    return !(seen & SHUT);
}

void ab_py_return_pass(void) {
    atomic_fetch_sub_explicit(&gate, PASS, memory_order_release);
}

PyObject *ab_py_shut_gate(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(atomic_fetch_or_explicit(&gate, SHUT, memory_order_acquire) >= PASS);
}
