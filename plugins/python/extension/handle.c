/* The Python object for a flight. */
#include "flight.h"

/* Signals get their turn this often during a wait. */
static const double wait_slice_seconds = 0.1;

typedef struct handle {
    PyObject base;
    /* One of these two is set, unless memory ran out between them. */
    flight *flight;
    PyObject *outcome;
    bool is_awaited;
} handle;

static PyTypeObject *handle_type;

static PyObject *test(PyObject *object, PyObject *unused)
{
    const handle *self = (handle *)object;

    (void)unused;
    return PyBool_FromLong(self->flight == NULL || flight_has_landed(self->flight));
}

/* False with an exception, such as KeyboardInterrupt. The handle can then be waited for again. */
static bool land(handle *self)
{
    flight *flight = self->flight;

    if (self->is_awaited) {
        PyErr_SetString(PyExc_ValueError, "roundel: another thread is waiting for this handle");
        return false;
    }
    self->is_awaited = true;
    while (self->flight != NULL && PyErr_CheckSignals() == 0) {
        if (flight_await(flight, wait_slice_seconds)) {
            self->flight = NULL;
            self->outcome = flight_end(flight);
        }
    }
    self->is_awaited = false;
    return self->outcome != NULL;
}

static PyObject *wait_for(PyObject *object, PyObject *unused)
{
    handle *self = (handle *)object;

    (void)unused;
    if ((self->flight != NULL || self->is_awaited) && !land(self))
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
    Py_INCREF(self->outcome);
    return self->outcome;
}

static void deallocate(PyObject *object)
{
    handle *self = (handle *)object;

    if (self->flight != NULL)
        flight_abandon(self->flight);
    Py_XDECREF(self->outcome);
    PyObject_Free(self);
    Py_DECREF(handle_type);
}

PyObject *handle_submit(roundel_group *group, PyObject *arguments)
{
    PyObject *tuples;
    PyObject *owner;
    int will_wait;

    if (!PyArg_ParseTuple(arguments, "O!Op", &PyTuple_Type, &tuples, &owner, &will_wait))
        return NULL;

    handle *self = (handle *)PyType_GenericAlloc(handle_type, 0);
    if (self == NULL)
        return NULL;
    self->flight = flight_begin(group, tuples, owner, will_wait ? wait_slice_seconds : 0);
    if (self->flight != NULL)
        return &self->base;
    Py_DECREF(self);
    return NULL;
}

bool handles_add_to(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"test", test, METH_NOARGS, NULL}, {"wait", wait_for, METH_NOARGS, NULL}, {0}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, deallocate}, {0}};
    static PyType_Spec spec = {"roundel._core.Flight", sizeof(handle), 0, Py_TPFLAGS_DEFAULT,
                               slots};

    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type != NULL &&
           PyObject_SetAttrString(module, "Flight", (PyObject *)handle_type) == 0;
}
