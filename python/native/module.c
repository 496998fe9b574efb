// The module's table of functions, and its initialisation.
#include "native.h"

static PyMethodDef functions[] = {
    {"load", ab_py_load, METH_VARARGS, NULL},
    {"from_function", ab_py_from_function, METH_VARARGS, NULL},
    {"running_functions", ab_py_running_functions, METH_NOARGS, NULL},
    {"close", ab_py_close, METH_VARARGS, NULL},
    {"load_variant", ab_py_load_variant, METH_VARARGS, NULL},
    {"fits", ab_py_fits, METH_VARARGS, NULL},
    {"select_outputs", ab_py_select_outputs, METH_VARARGS, NULL},
    {"describe", ab_py_describe, METH_O, NULL},
    {"describe_file", ab_py_describe_file, METH_O, NULL},
    {"input_shared", ab_py_input_shared, METH_VARARGS, NULL},
    {"output_labels", ab_py_output_labels, METH_VARARGS, NULL},
    {"report", ab_py_report, METH_O, NULL},
    {"metadata", ab_py_metadata, METH_O, NULL},
    {"stats", ab_py_stats, METH_O, NULL},
    {"new_state", ab_py_new_state, METH_O, NULL},
    {"output_carried", ab_py_output_carried, METH_VARARGS, NULL},
    {"state_device", ab_py_state_device, METH_O, NULL},
    {"state_length", ab_py_state_length, METH_O, NULL},
    {"read_state", ab_py_read_state, METH_O, NULL},
    {"copy_state", ab_py_copy_state, METH_O, NULL},
    {"reset_state", ab_py_reset_state, METH_O, NULL},
    {"run", ab_py_run, METH_VARARGS, NULL},
    {"try_run", ab_py_try_run, METH_VARARGS, NULL},
    {"warmup", ab_py_warmup, METH_VARARGS, NULL},
    {"profile", ab_py_profile, METH_VARARGS, NULL},
    {"submit", ab_py_submit, METH_VARARGS, NULL},
    {"try_submit", ab_py_try_submit, METH_VARARGS, NULL},
    {"enqueue", ab_py_enqueue, METH_VARARGS, NULL},
    {"in_completion", ab_py_in_completion, METH_NOARGS, NULL},
    {"outcome", ab_py_outcome, METH_VARARGS, NULL},
    {"watch", ab_py_watch, METH_O, NULL},
    {"notify", ab_py_notify, METH_VARARGS, NULL},
    {"open_mailbox", ab_py_open_mailbox, METH_NOARGS, NULL},
    {"collect", ab_py_collect, METH_O, NULL},
    {"cancel", ab_py_cancel, METH_O, NULL},
    {"queued", ab_py_queued, METH_O, NULL},
    {"run_next_callback", ab_py_run_next_callback, METH_O, NULL},
    {"copy", ab_py_copy, METH_VARARGS, NULL},
    {"copy_on_stream", ab_py_copy_on_stream, METH_VARARGS, NULL},
    {"same_bytes", ab_py_same_bytes, METH_VARARGS, NULL},
    {"digest", ab_py_digest, METH_VARARGS, NULL},
    {"gpu_of", ab_py_gpu_of, METH_O, NULL},
    {"download", ab_py_download, METH_VARARGS, NULL},
    {"tensor_at", ab_py_tensor_at, METH_VARARGS, NULL},
    {"copy_into", ab_py_copy_into, METH_VARARGS, NULL},
    {"dlpack_in", ab_py_dlpack_in, METH_O, NULL},
    {"dlpack_out", ab_py_dlpack_out, METH_VARARGS, NULL},
    {"pinned_empty", ab_py_pinned_empty, METH_VARARGS, NULL},
    {"memory_stats", ab_py_memory_stats, METH_O, NULL},
    {"trim_memory", ab_py_trim_memory, METH_O, NULL},
    {"acquire_stream", ab_py_acquire_stream, METH_VARARGS, NULL},
    {"borrow_stream", ab_py_borrow_stream, METH_VARARGS, NULL},
    {"record_event", ab_py_record_event, METH_VARARGS, NULL},
    {"host_wait", ab_py_host_wait, METH_VARARGS, NULL},
    {"stream_wait", ab_py_stream_wait, METH_VARARGS, NULL},
    {"native_wait", ab_py_native_wait, METH_VARARGS, NULL},
    {"stream_wait_native", ab_py_stream_wait_native, METH_VARARGS, NULL},
    {"elapsed", ab_py_elapsed, METH_VARARGS, NULL},
    {"allow_spinners", ab_py_allow_spinners, METH_VARARGS, NULL},
    {"refuse_callbacks", ab_py_refuse_callbacks, METH_NOARGS, NULL},
    {"trace_start", ab_py_trace_start, METH_VARARGS, NULL},
    {"trace_stop", ab_py_trace_stop, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "abreast._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    if (!ab_py_errors_init() || !ab_py_output_init() || !ab_py_pinned_init() || !ab_py_shutdown_init() ||
        !ab_py_wait_init())
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddStringConstant(module, "VERSION", ab_version()) < 0 || !ab_py_delivery_init(module)))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
