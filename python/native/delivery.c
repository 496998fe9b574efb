// Delivers each submitted request to its Future, once.
//
// A thread of the library's calls back when a request ends. If it took the interpreter lock for every
// request, it would fight the callers for that lock. So a success that no callback or listener watches is
// delivered directly: with no Python code, and by the thread or event loop that waits for it, if there is
// one. Anything else goes through `Future._complete`, on the thread that calls back.
//
// Ctrl-C can stop the package's Python code between any two bytecodes. So this file keeps the table of
// pending futures, and each call leaves a request with somebody who will deliver it.
#include "delivery.h"

#include <pthread.h>

typedef enum stage {
    UNDELIVERED,
    LEFT_TO_WAITER, // the callback has come and gone
    DIRECT,         // a thread has begun to deliver it directly
    THROUGH_PYTHON, // the callback has begun to deliver it
} stage;

struct ab_py_delivery {
    // These are set before other threads use them. The request has a reference for the capsule, and one for
    // whoever delivers it. The future belongs to the capsule.
    ab_py_request *request;
    ab_future *future;
    // `lock` guards the rest.
    int references; // the callback's and the capsule's
    stage stage;
    int waiters;          // threads inside `ab_py_outcome`
    bool is_watched;      // it must go through Python
    bool has_ended;       // it is too late for a notice
    bool is_delivered;    // it no longer belongs in `pending`
    ab_py_notice *notice; // a chain, with one for each task that awaits it
};

static const char capsule_name[] = "abreast.future";

// Its holder calls neither Python nor the library, so it may be taken with or without the interpreter lock.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// These are set once, on import. `pending` maps each Future to its delivery's capsule, until its callbacks
// have run. Each use of it is one operation of the dict's, which is atomic.
static PyObject *pending, *setdefault_name, *outcome_name, *model_name, *delivered_name;

// Even a direct delivery can run the program's finalizers, which must not wait for this thread's later work.
static _Thread_local bool is_in_completion;

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
}

static bool intern(const char *text, PyObject **name) {
    *name = PyUnicode_InternFromString(text);
    return *name != NULL;
}

bool ab_py_delivery_init(PyObject *module) {
    pending = PyDict_New();
    return pending && PyModule_AddObjectRef(module, "pending", pending) == 0 &&
           intern("setdefault", &setdefault_name) && intern("_outcome", &outcome_name) &&
           intern("_model", &model_name) && intern("_delivered", &delivered_name) &&
           (pthread_atfork(take_lock, drop_lock, drop_lock) == 0 || PyErr_NoMemory());
}

static void release_delivery(ab_py_delivery *self) {
    take_lock();
    bool is_last = --self->references == 0;
    drop_lock();
    if (is_last)
        free(self);
}

// The request keeps the model alive, so releasing the future cannot close a device, and does not wait.
static void release_capsules_share(ab_py_delivery *self) {
    ab_future_release(self->future);
    ab_py_request_release(self->request);
    release_delivery(self);
}

static void destroy_capsule(PyObject *capsule) {
    release_capsules_share(PyCapsule_GetPointer(capsule, capsule_name));
}

static int to_delivery(PyObject *capsule, void *delivery) {
    ab_py_delivery *pointer = PyCapsule_GetPointer(capsule, capsule_name);
    *(ab_py_delivery **)delivery = pointer;
    return pointer != NULL;
}

static PyObject *take_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

// Returns the dict of outputs, the message and the status of a failure, or the exception that kept either
// from being made. It runs no Python code, which Ctrl-C could interrupt.
static PyObject *outcome_of(const ab_py_request *request, ab_future *future) {
    ab_status status = ab_future_status(future);
    PyObject *outcome =
        status == AB_OK ? ab_py_request_outputs(request, future) : ab_py_describe_failure(status);
    return outcome ? outcome : take_exception();
}

// Does what `Future._complete` does for a success that nobody watches. Several threads may do so at once.
static void complete_directly(const ab_py_request *request, ab_future *future) {
    PyObject *outcome = outcome_of(request, future);
    PyObject *state = PyObject_GenericGetDict(request->owner, NULL);
    PyObject *first =
        state ? PyObject_CallMethodObjArgs(state, setdefault_name, outcome_name, outcome, NULL) : NULL;
    if (!first || PyDict_SetItem(state, model_name, Py_None) < 0 ||
        PyDict_SetItem(state, delivered_name, Py_True) < 0)
        PyErr_WriteUnraisable(request->owner);
    Py_XDECREF(first);
    Py_XDECREF(state);
    Py_DECREF(outcome);
}

static void complete_through_python(const ab_py_request *request, ab_future *future) {
    PyObject *result = PyObject_CallMethod(request->owner, "_complete", "(N)", outcome_of(request, future));
    if (!result)
        PyErr_WriteUnraisable(request->owner);
    Py_XDECREF(result);
}

// A request that ends at once may be removed twice, or before it has been entered.
static void remove_pending(PyObject *owner) {
    if (PyDict_DelItem(pending, owner) < 0)
        PyErr_Clear();
}

// Only the thread that has moved the delivery to the stage `how` calls this.
static void deliver(ab_py_delivery *self, ab_future *future, stage how) {
    ab_py_request *request = self->request;
    (how == DIRECT ? complete_directly : complete_through_python)(request, future);
    take_lock();
    self->is_delivered = true;
    drop_lock();
    remove_pending(request->owner);
    ab_py_request_release(request);
}

// Returns the notices that the caller must post once it has dropped the lock, or NULL.
static ab_py_notice *end_locked(ab_py_delivery *self) {
    ab_py_notice *notice = self->notice;
    self->notice = NULL;
    self->has_ended = true;
    return notice;
}

static void on_completion(ab_future *future, void *delivery) {
    ab_py_delivery *self = delivery;
    bool succeeded = ab_future_status(future) == AB_OK;
    take_lock();
    stage how = !succeeded || self->is_watched      ? THROUGH_PYTHON
                : self->waiters > 0 || self->notice ? LEFT_TO_WAITER
                                                    : DIRECT;
    bool is_first = self->stage == UNDELIVERED;
    if (is_first)
        self->stage = how;
    ab_py_notice *notice = end_locked(self);
    drop_lock();
    ab_py_notice_post(notice);
    if (is_first && how != LEFT_TO_WAITER && ab_py_begin_callback()) {
        is_in_completion = true;
        PyGILState_STATE state = PyGILState_Ensure();
        deliver(self, future, how);
        PyGILState_Release(state);
        is_in_completion = false;
        ab_py_end_callback();
    }
    release_delivery(self);
}

PyObject *ab_py_in_completion(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(is_in_completion);
}

// The callback gets its references now, since it may run as soon as the request is accepted.
ab_py_delivery *ab_py_delivery_create(ab_py_request *request, bool needs_python, ab_submit_options *options) {
    ab_py_delivery *self = malloc(sizeof *self);
    if (!self) {
        ab_py_request_release(request);
        PyErr_NoMemory();
        return NULL;
    }
    *self = (ab_py_delivery){.request = request, .references = 2, .is_watched = needs_python};
    ab_py_request_retain(request);
    options->callback = on_completion;
    options->context = self;
    return self;
}

bool ab_py_delivery_start(ab_py_delivery *self, ab_future *future) {
    self->future = future;
    PyObject *capsule = PyCapsule_New(self, capsule_name, destroy_capsule);
    if (!capsule) {
        release_capsules_share(self);
        return false;
    }
    bool entered = PyDict_SetItem(pending, self->request->owner, capsule) == 0;
    take_lock();
    bool is_delivered = self->is_delivered;
    drop_lock();
    if (entered && is_delivered)
        remove_pending(self->request->owner);
    Py_DECREF(capsule);
    return entered;
}

void ab_py_delivery_abandon(ab_py_delivery *self) {
    ab_py_request_release(self->request);
    ab_py_request_release(self->request);
    free(self);
}

PyObject *ab_py_outcome(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_py_delivery *self;
    long long timeout;
    if (!PyArg_ParseTuple(arguments, "O&L", to_delivery, &self, &timeout))
        return NULL;
    bool done = ab_future_wait(self->future, AB_NO_WAIT), waits = !done && timeout > 0;
    if (waits) {
        take_lock();
        self->waiters++;
        drop_lock();
        PyThreadState *thread = ab_py_leave_python();
        done = ab_future_wait(self->future, timeout);
        ab_py_return_to_python(thread, self->request->model->is_on_gpu);
    }
    bool succeeded = done && ab_future_status(self->future) == AB_OK;
    take_lock();
    self->waiters -= waits;
    bool delivers =
        self->stage == LEFT_TO_WAITER || (self->stage == UNDELIVERED && succeeded && !self->is_watched);
    if (delivers)
        self->stage = DIRECT;
    ab_py_notice *notice = done ? end_locked(self) : NULL; // the callback may be held up behind a slow one
    drop_lock();
    ab_py_notice_post(notice);
    if (delivers)
        deliver(self, self->future, DIRECT);
    return done && !delivers ? outcome_of(self->request, self->future) : Py_NewRef(Py_None);
}

PyObject *ab_py_watch(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_py_delivery *self;
    if (!to_delivery(capsule, &self))
        return NULL;
    take_lock();
    stage found = self->stage;
    if (found == LEFT_TO_WAITER)
        self->stage = DIRECT;
    self->is_watched = true;
    drop_lock();
    if (found == LEFT_TO_WAITER)
        deliver(self, self->future, DIRECT);
    else if (found == DIRECT) // the thread that is delivering it may not have got that far
        complete_directly(self->request, self->future);
    return Py_NewRef(Py_None);
}

PyObject *ab_py_notify(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_py_delivery *self;
    PyObject *mailbox;
    void *token;
    if (!PyArg_ParseTuple(arguments, "O&OO&", to_delivery, &self, &mailbox, ab_py_to_address, &token))
        return NULL;
    ab_py_notice *notice = ab_py_notice_create(mailbox, token);
    if (!notice)
        return NULL;
    take_lock();
    bool has_ended = self->has_ended;
    if (!has_ended)
        self->notice = ab_py_notice_chain(notice, self->notice);
    drop_lock();
    if (has_ended)
        ab_py_notice_post(notice);
    return Py_NewRef(Py_None);
}

static PyObject *ask_future(PyObject *capsule, bool (*question)(ab_future *)) {
    const ab_py_delivery *self;
    if (!to_delivery(capsule, &self))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool answer = question(self->future);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(answer);
}

PyObject *ab_py_cancel(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return ask_future(capsule, ab_future_cancel);
}

PyObject *ab_py_queued(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return ask_future(capsule, ab_future_queued);
}

PyObject *ab_py_run_next_callback(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return ask_future(capsule, ab_future_run_next_callback);
}
