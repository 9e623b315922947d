#include "handle.h"

#include <sched.h>

typedef struct handle {
    PyObject base;
    /* One of these two is set, unless memory ran out between them. */
    submission *submission;
    PyObject *outcome;
    /* If it is set, a wait gives this instead of what the allocators gave. */
    PyObject *result;
    bool is_awaited;
    int brief_waiters;
} handle;

static PyTypeObject *handle_type;

static PyObject *test(PyObject *object, PyObject *unused)
{
    const handle *self = (handle *)object;

    (void)unused;
    return PyBool_FromLong(self->submission == NULL || submission_is_complete(self->submission));
}

/* Waits for one slice at most, and then answers as test() does. Several threads may. */
static PyObject *wait_briefly(PyObject *object, PyObject *arguments)
{
    handle *self = (handle *)object;
    int is_background = 0;
    double seconds = wait_slice_seconds;

    if (!PyArg_ParseTuple(arguments, "|pd", &is_background, &seconds))
        return NULL;
    if (seconds > 0 && self->submission != NULL && !submission_is_complete(self->submission)) {
        self->brief_waiters++;
        submission_await(self->submission,
                         seconds < wait_slice_seconds ? seconds : wait_slice_seconds,
                         is_background);
        self->brief_waiters--;
    }
    return test(object, NULL);
}

/* They are on their way out, since the submission is complete, but may still look at it. */
static void outwait_brief_waiters(const handle *self)
{
    while (self->brief_waiters > 0) {
        PyThreadState *state = PyEval_SaveThread();
        (void)sched_yield();
        PyEval_RestoreThread(state);
    }
}

/* Returns false with an exception, such as KeyboardInterrupt. The wait can then be repeated. */
static bool wait_and_finish(handle *self, void *const *stream)
{
    submission *pending = self->submission;

    if (self->is_awaited) {
        PyErr_SetString(PyExc_ValueError, "roundel: another thread is waiting for this handle");
        return false;
    }
    self->is_awaited = true;
    while (!submission_is_complete(pending) && PyErr_CheckSignals() == 0)
        submission_await(pending, wait_slice_seconds, false);
    if (!PyErr_Occurred()) {
        outwait_brief_waiters(self);
        self->submission = NULL;
        self->outcome = submission_finish(pending, stream);
    }
    self->is_awaited = false;
    return self->outcome != NULL;
}

static PyObject *take_result(handle *self, void *const *stream)
{
    if ((self->submission != NULL || self->is_awaited) && !wait_and_finish(self, stream))
        return NULL;
    if (self->outcome == NULL)
        return PyErr_NoMemory();
    if (!PyList_Check(self->outcome)) {
        /* A fresh copy, since a traceback on this one would make a cycle through the handle. */
        PyObject *arguments = PyObject_GetAttrString(self->outcome, "args");

        if (arguments != NULL)
            PyErr_SetObject((PyObject *)Py_TYPE(self->outcome), arguments);
        Py_XDECREF(arguments);
        return NULL;
    }

    PyObject *result = self->result != NULL ? self->result : self->outcome;
    Py_INCREF(result);
    return result;
}

static PyObject *wait_for(PyObject *object, PyObject *unused)
{
    (void)unused;
    return take_result((handle *)object, NULL);
}

static PyObject *wait_on_stream(PyObject *object, PyObject *address)
{
    void *stream = PyLong_AsVoidPtr(address);

    return PyErr_Occurred() ? NULL : take_result((handle *)object, &stream);
}

static void deallocate(PyObject *object)
{
    handle *self = (handle *)object;

    if (self->submission != NULL)
        submission_abandon(self->submission);
    Py_XDECREF(self->outcome);
    Py_XDECREF(self->result);
    PyObject_Free(self);
    Py_DECREF(handle_type);
}

PyObject *handle_submit(roundel_group *group, PyObject *arguments)
{
    PyObject *tuples;
    PyObject *owner;
    int will_wait;
    stream_order order = {0};

    if (!PyArg_ParseTuple(arguments, "O!Op|(O&O&)", &PyTuple_Type, &tuples, &owner, &will_wait,
                          to_pointer, &order.stream, to_pointer, &order.workspace))
        return NULL;

    handle *self = (handle *)PyType_GenericAlloc(handle_type, 0);
    if (self == NULL)
        return NULL;
    self->submission =
        submission_start(group, tuples, owner, order.workspace != NULL ? &order : NULL,
                         will_wait ? wait_slice_seconds : 0);
    if (self->submission != NULL)
        return &self->base;
    Py_DECREF(self);
    return NULL;
}

PyObject *handle_new(submission *started, PyObject *result)
{
    handle *self = (handle *)PyType_GenericAlloc(handle_type, 0);

    if (self == NULL) {
        submission_abandon(started);
        return NULL;
    }
    Py_INCREF(result);
    self->result = result;
    self->submission = started;
    return &self->base;
}

PyObject *handle_wait(submission *started, PyObject *result)
{
    handle own = {.submission = started, .result = result};
    PyObject *given = take_result(&own, NULL);

    if (own.submission != NULL)
        submission_abandon(own.submission);
    Py_XDECREF(own.outcome);
    return given;
}

bool handles_add_to(PyObject *module)
{
    static PyMethodDef methods[] = {{"test", test, METH_NOARGS, NULL},
                                    {"wait_briefly", wait_briefly, METH_VARARGS, NULL},
                                    {"wait", wait_for, METH_NOARGS, NULL},
                                    {"wait_on_stream", wait_on_stream, METH_O, NULL},
                                    {0}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, deallocate}, {0}};
    static PyType_Spec spec = {"roundel._core.Submission", sizeof(handle), 0, Py_TPFLAGS_DEFAULT,
                               slots};

    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type != NULL &&
           PyObject_SetAttrString(module, "Submission", (PyObject *)handle_type) == 0;
}
