// Profiles, as lists of dicts.
#include <abreast/profile.h>

#include "request.h"

static PyObject *list_steps(const ab_profile *profile) {
    PyObject *steps = PyList_New(0);
    const ab_step_time *time;
    for (size_t i = 0; steps && (time = ab_profile_step(profile, i)); i++) {
        PyObject *step =
            Py_BuildValue("{sssssssLsd}", "node", time->node, "kind", time->kind, "shapes", time->shapes,
                          "runs", (long long)time->runs, "seconds", (double)time->nanoseconds / 1e9);
        if (!step || PyList_Append(steps, step) < 0)
            Py_CLEAR(steps);
        Py_XDECREF(step);
    }
    return steps;
}

PyObject *ab_py_profile(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model, *operands;
    int rounds;
    if (!PyArg_ParseTuple(arguments, "OOi", &model, &operands, &rounds))
        return NULL;
    ab_py_request *request = ab_py_request_create(model, operands, Py_None, Py_None);
    if (!request)
        return NULL;
    ab_profile *profile;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status =
        ab_model_profile(request->model->model, request->inputs, request->input_count, rounds, &profile);
    PyEval_RestoreThread(thread);
    PyObject *steps = status == AB_OK ? list_steps(profile) : ab_py_none_or_raise(status);
    ab_profile_release(profile);
    ab_py_request_release(request);
    return steps;
}
