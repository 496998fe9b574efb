// The extension module abreast._native. Its Python side is described in _native.pyi.
// The sections below are in dependency order: a file calls only the files above it.
//
// Every function here is entered with the interpreter lock (the GIL) held, unless its comment says otherwise.
// It releases the lock around any library call that can wait, because the library thread that it waits for
// may need the lock. A free-threaded Python has no such lock, and holding it then means being attached to the
// interpreter. So no state relies on the lock to keep other threads out.
#ifndef ABREAST_PYTHON_NATIVE_H
#define ABREAST_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <abreast/abreast.h>
#include <stdlib.h>
#include <string.h>

// The "O&" converter from an int to a `void *`.
static inline int ab_py_to_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

// errors.c

bool ab_py_errors_init(void);

// Returns a tuple of the calling thread's latest library message and the name of `status`.
PyObject *ab_py_describe_failure(ab_status status);
// Raises abreast.Error with the calling thread's latest library message, and returns NULL.
PyObject *ab_py_raise(ab_status status);
// These two raise abreast.Error for any status but AB_OK.
bool ab_py_check(ab_status status);
PyObject *ab_py_none_or_raise(ab_status status);

// gate.c

int64_t ab_py_now(void); // needs no interpreter lock

// These release the interpreter lock and take it again, on the paths that every request takes. Spinning suits
// only a caller whose model leaves the CPU's cores free.
PyThreadState *ab_py_leave_python(void);
void ab_py_return_to_python(PyThreadState *thread, bool may_spin);

PyObject *ab_py_allow_spinners(PyObject *module, PyObject *arguments);

// wait.c

bool ab_py_wait_init(void);
// Returns whether the calling thread is the one on which Python runs signal handlers.
bool ab_py_handles_signals(void);
// Returns a hook that stops a long library call when a signal handler raises, and leaves that exception set.
ab_interrupt ab_py_interrupt(void);

// This needs no interpreter lock. The time left is never 0, which some options take to mean no limit.
ab_timeout ab_py_time_left(ab_timeout timeout, int64_t began);

// A call that waits for up to `timeout`, and can be repeated after AB_TIMED_OUT or AB_EXHAUSTED.
typedef ab_status ab_py_attempt(void *context, ab_timeout timeout);

// Repeats the call for up to `timeout`, without the interpreter lock. If it fails, or a signal handler
// raises, this returns false with the exception set.
bool ab_py_wait(ab_py_attempt *attempt, void *context, ab_timeout timeout);
// The same, with a choice of how to take the lock again; see `ab_py_return_to_python`.
bool ab_py_wait_and_spin(ab_py_attempt *attempt, void *context, ab_timeout timeout, bool may_spin);

// shutdown.c: the library's threads must not enter an interpreter that is being finalised. So they bracket
// each call into Python with the two functions below. At exit the package refuses new calls, and waits for
// those in progress.

bool ab_py_shutdown_init(void);

// The first returns false once calls are refused. Neither needs the interpreter lock.
bool ab_py_begin_callback(void);
void ab_py_end_callback(void);

PyObject *ab_py_refuse_callbacks(PyObject *module, PyObject *unused);

// members.c

bool ab_py_is_gpu(const ab_device *device); // needs no interpreter lock

// Borrows a member of a device. It returns NULL with an exception set.
ab_device *ab_py_member(const ab_device *device, Py_ssize_t index);
// These give a single device's name and identity as a pair, and a list of those for a device's members.
PyObject *ab_py_describe_device(const ab_device *device);
PyObject *ab_py_describe_members(const ab_device *device);

// model.c

// What a model's capsule holds.
typedef struct ab_py_model {
    ab_model *model;
    bool is_function, is_on_gpu;
} ab_py_model;

// The "O&" converters from a model's capsule to an `ab_py_model *`, and to an `ab_model *`.
int ab_py_to_model_state(PyObject *capsule, void *state);
int ab_py_to_model(PyObject *capsule, void *model);

// Returns a capsule that owns `model`, or raises the exception for `status`.
PyObject *ab_py_finish_load(ab_status status, ab_model *model, bool is_function);

// An unknown name gives AB_DTYPE_NONE, which the library refuses.
ab_dtype ab_py_dtype_named(const char *name);

PyObject *ab_py_describe(PyObject *module, PyObject *capsule);
PyObject *ab_py_describe_file(PyObject *module, PyObject *capsule);
PyObject *ab_py_input_shared(PyObject *module, PyObject *arguments);
PyObject *ab_py_output_labels(PyObject *module, PyObject *arguments);
PyObject *ab_py_report(PyObject *module, PyObject *capsule);
PyObject *ab_py_metadata(PyObject *module, PyObject *capsule);
PyObject *ab_py_stats(PyObject *module, PyObject *capsule);
PyObject *ab_py_close(PyObject *module, PyObject *arguments);

// device.c

// Takes a device's name as bytes, or a model's capsule, and returns a reference to that device. It returns
// NULL after an exception.
ab_device *ab_py_open_device(PyObject *name_or_model);
void ab_py_release_device(ab_device *device);

// Call this after opening a device by name. It warns, once in a process, if "auto" has taken the CPU beside a
// GPU. It returns false, with the exception set, where warnings are errors.
bool ab_py_warn_of_fallback(const char *device_name);

PyObject *ab_py_memory_stats(PyObject *module, PyObject *name_or_model);
PyObject *ab_py_trim_memory(PyObject *module, PyObject *name_or_model);

// stream.c

// The "O&" converter from a stream's capsule to an `ab_stream`.
int ab_py_to_stream(PyObject *capsule, void *stream);

PyObject *ab_py_acquire_stream(PyObject *module, PyObject *arguments);
PyObject *ab_py_borrow_stream(PyObject *module, PyObject *arguments);
PyObject *ab_py_record_event(PyObject *module, PyObject *arguments);
PyObject *ab_py_host_wait(PyObject *module, PyObject *arguments);
PyObject *ab_py_stream_wait(PyObject *module, PyObject *arguments);
PyObject *ab_py_native_wait(PyObject *module, PyObject *arguments);
PyObject *ab_py_stream_wait_native(PyObject *module, PyObject *arguments);
PyObject *ab_py_elapsed(PyObject *module, PyObject *arguments);

// output.c

// The object that owns an output, or a pinned array's elements.
typedef struct ab_py_memory {
    PyObject base;
    ab_tensor *tensor;
    ab_device *gpu; // kept open by the tensor; NULL if the host can read it
} ab_py_memory;

bool ab_py_output_init(void);

// The first returns NULL for any other object. The second is the "O&" converter.
ab_py_memory *ab_py_as_memory(PyObject *object);
int ab_py_to_memory(PyObject *object, void *memory);

PyObject *ab_py_integers(const int64_t *values, int count);
PyObject *ab_py_shape(const ab_tensor *tensor);

// The second also wants this very `dtype`, and no subclass.
bool ab_py_is_array(PyObject *object);
bool ab_py_is_array_of(PyObject *object, PyObject *dtype);

// Returns an object that retains `tensor`. A dtype gives an array, and None the (address, shape, memory)
// tuple from which the package makes a Tensor.
PyObject *ab_py_wrap_tensor(ab_tensor *tensor, PyObject *dtype);
// Adds such an object to a dict. `port` is a (name, dtype) pair.
bool ab_py_add_output(PyObject *outputs, PyObject *port, ab_tensor *tensor);

PyObject *ab_py_copy(PyObject *module, PyObject *arguments);
PyObject *ab_py_copy_on_stream(PyObject *module, PyObject *arguments);
PyObject *ab_py_same_bytes(PyObject *module, PyObject *arguments);
PyObject *ab_py_gpu_of(PyObject *module, PyObject *object);
PyObject *ab_py_download(PyObject *module, PyObject *arguments);

// address.c

PyObject *ab_py_tensor_at(PyObject *module, PyObject *arguments);
PyObject *ab_py_copy_into(PyObject *module, PyObject *arguments);

// pinned.c

bool ab_py_pinned_init(void);

// Returns the tensor in the pinned memory of any member of `device` that an array is a view of, or NULL. The
// array keeps it.
ab_tensor *ab_py_pinned_tensor(PyObject *array, const ab_device *device);

PyObject *ab_py_pinned_empty(PyObject *module, PyObject *arguments);

// load.c

// The "O&" converter from the package's tuple of options to an `ab_model_options`, which then needs freeing.
// It must be the last of its format.
int ab_py_to_options(PyObject *tuple, void *options);
void ab_py_free_options(const ab_model_options *options);

PyObject *ab_py_load(PyObject *module, PyObject *arguments);

// variants.c

PyObject *ab_py_load_variant(PyObject *module, PyObject *arguments);
PyObject *ab_py_fits(PyObject *module, PyObject *arguments);
PyObject *ab_py_select_outputs(PyObject *module, PyObject *arguments);

// function.c

PyObject *ab_py_from_function(PyObject *module, PyObject *arguments);
PyObject *ab_py_running_functions(PyObject *module, PyObject *unused);

// state.c

// The "O&" converter from a state's capsule to an `ab_state *`. None gives NULL.
int ab_py_to_state(PyObject *capsule_or_none, void *state);

PyObject *ab_py_new_state(PyObject *module, PyObject *capsule);
PyObject *ab_py_output_carried(PyObject *module, PyObject *arguments);
PyObject *ab_py_state_device(PyObject *module, PyObject *capsule);
PyObject *ab_py_state_length(PyObject *module, PyObject *capsule);
PyObject *ab_py_read_state(PyObject *module, PyObject *capsule);
PyObject *ab_py_copy_state(PyObject *module, PyObject *capsule);
PyObject *ab_py_reset_state(PyObject *module, PyObject *capsule);

// request.c has a header of its own, request.h.

// run.c

PyObject *ab_py_run(PyObject *module, PyObject *arguments);
PyObject *ab_py_try_run(PyObject *module, PyObject *arguments);
PyObject *ab_py_warmup(PyObject *module, PyObject *arguments);
PyObject *ab_py_profile(PyObject *module, PyObject *arguments);

// mailbox.c

// What tells a mailbox's event loop that a request has ended. Each must be posted once.
typedef struct ab_py_notice ab_py_notice;

ab_py_notice *ab_py_notice_create(PyObject *capsule, void *token);
// These two need no interpreter lock. A chain is any number of notices, and NULL is an empty one.
ab_py_notice *ab_py_notice_chain(ab_py_notice *notice, ab_py_notice *others);
void ab_py_notice_post(ab_py_notice *chain);

PyObject *ab_py_open_mailbox(PyObject *module, PyObject *unused);
PyObject *ab_py_collect(PyObject *module, PyObject *capsule);

// delivery.c also has a header of its own, delivery.h.

bool ab_py_delivery_init(PyObject *module);

PyObject *ab_py_in_completion(PyObject *module, PyObject *unused);
PyObject *ab_py_outcome(PyObject *module, PyObject *arguments);
PyObject *ab_py_watch(PyObject *module, PyObject *capsule);
PyObject *ab_py_notify(PyObject *module, PyObject *arguments);
PyObject *ab_py_cancel(PyObject *module, PyObject *capsule);
PyObject *ab_py_queued(PyObject *module, PyObject *capsule);
PyObject *ab_py_run_next_callback(PyObject *module, PyObject *capsule);

// submit.c

PyObject *ab_py_submit(PyObject *module, PyObject *arguments);
PyObject *ab_py_try_submit(PyObject *module, PyObject *arguments);
PyObject *ab_py_enqueue(PyObject *module, PyObject *arguments);

// dlpack_in.c and dlpack_out.c

PyObject *ab_py_dlpack_in(PyObject *module, PyObject *capsule);
PyObject *ab_py_dlpack_out(PyObject *module, PyObject *arguments);

// digest.c

PyObject *ab_py_digest(PyObject *module, PyObject *arguments);

// trace.c

PyObject *ab_py_trace_start(PyObject *module, PyObject *arguments);
PyObject *ab_py_trace_stop(PyObject *module, PyObject *unused);

#endif
