#include "group.h"

#include <poll.h>

#include "errors.h"
#include "handle.h"

enum {
    MOST_OPTIONS = 8
};

typedef struct own_group {
    PyObject base;
    roundel_group *group; /* NULL once it is closing. */
    /* Threads that are using it, perhaps without the GIL. */
    int users;
} own_group;

static PyTypeObject *group_type;

/* An exception from either stays raised on this thread, for the caller to pass on. */
static int store_set(const char *key, const char *value, void *store)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(store, "set", "ss", key, value);

    Py_XDECREF(result);
    PyGILState_Release(state);
    return result != NULL ? 0 : -1;
}

static int store_get(const char *key, char *value, size_t capacity, void *store)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(store, "get", "s", key);
    const char *bytes = result != NULL && result != Py_None ? PyBytes_AsString(result) : NULL;
    int found = PyErr_Occurred() ? -1 : bytes != NULL;

    if (bytes != NULL)
        (void)snprintf(value, capacity, "%s", bytes);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return found;
}

void config_use_store(roundel_config *config, PyObject *store)
{
    config->store_set = store_set;
    config->store_get = store_get;
    config->store_user = store;
}

PyObject *open_group(PyObject *module, PyObject *arguments)
{
    const char *options[MOST_OPTIONS + 1] = {NULL};
    roundel_config config = {sizeof config, .options = options};
    PyObject *store, *given;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "iiOO!", &config.rank, &config.size, &store, &PyTuple_Type,
                          &given))
        return NULL;
    config_use_store(&config, store);
    for (Py_ssize_t i = 0; i < PyTuple_Size(given) && i < MOST_OPTIONS; i++) {
        options[i] = PyBytes_AsString(PyTuple_GetItem(given, i));
        if (options[i] == NULL)
            return NULL;
    }

    own_group *self = (own_group *)PyType_GenericAlloc(group_type, 0);
    if (self == NULL)
        return NULL;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->open(&config, &self->group);
    PyEval_RestoreThread(state);
    if (status == ROUNDEL_OK)
        return &self->base;
    Py_DECREF(self);
    return PyErr_Occurred() ? NULL : raise_status(status);
}

bool group_acquire(PyObject *object, roundel_group **out)
{
    own_group *self = (own_group *)object;

    *out = NULL;
    if (object == Py_None)
        return true;
    if (Py_TYPE(object) != group_type || self->group == NULL) {
        PyErr_SetString(PyExc_ValueError, "roundel: the process group has been destroyed");
        return false;
    }
    self->users++;
    *out = self->group;
    return true;
}

void group_release(PyObject *object)
{
    if (object != Py_None)
        ((own_group *)object)->users--;
}

PyObject *check_group(PyObject *module, PyObject *owner)
{
    roundel_group *group;

    (void)module;
    if (!group_acquire(owner, &group))
        return NULL;

    roundel_status status = runtime->check(group);
    group_release(owner);
    return none_or_raise(status);
}

static PyObject *submit(PyObject *object, PyObject *arguments)
{
    roundel_group *group;

    if (!group_acquire(object, &group)) {
        end_thread_if_exiting();
        return NULL;
    }

    PyObject *handle = handle_submit(group, arguments);
    group_release(object);
    return handle;
}

static PyObject *set_stall_timeout(PyObject *object, PyObject *number)
{
    double seconds = PyFloat_AsDouble(number);
    roundel_group *group;

    if (PyErr_Occurred() || !group_acquire(object, &group))
        return NULL;

    roundel_status status = runtime->set_stall_timeout(group, seconds);
    group_release(object);
    return none_or_raise(status);
}

static PyObject *close_group(PyObject *object, PyObject *unused)
{
    own_group *self = (own_group *)object;
    roundel_group *group = self->group;

    (void)unused;
    self->group = NULL;

    /* A submit waits for a moment at most, and must not find the group freed. */
    while (self->users > 0) {
        PyThreadState *state = PyEval_SaveThread();
        (void)poll(NULL, 0, 1);
        PyEval_RestoreThread(state);
    }

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->close(group);
    PyEval_RestoreThread(state);
    return none_or_raise(status);
}

bool groups_add_to(PyObject *module)
{
    static PyMethodDef methods[] = {{"submit", submit, METH_VARARGS, NULL},
                                    {"set_stall_timeout", set_stall_timeout, METH_O, NULL},
                                    {"close", close_group, METH_NOARGS, NULL},
                                    {0}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {"roundel._core.Group", sizeof(own_group), 0, Py_TPFLAGS_DEFAULT,
                               slots};

    group_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return group_type != NULL &&
           PyObject_SetAttrString(module, "Group", (PyObject *)group_type) == 0;
}
