#include "profiling.h"

#include "errors.h"
#include "group.h"

PyObject *read_counters(PyObject *module, PyObject *owner)
{
    roundel_counters now = {.struct_size = sizeof now};
    roundel_group *group;

    (void)module;
    if (!group_acquire(owner, &group))
        return NULL;

    roundel_status status = runtime->read_counters(group, &now);
    group_release(owner);
    if (status != ROUNDEL_OK)
        return raise_status(status);
#define FIELD(name) #name, (unsigned long long)now.name
    return Py_BuildValue("{sKsKsKsKsKsKsKsKsKsd}", FIELD(operations), FIELD(batches), FIELD(bytes),
                         FIELD(scratch_bytes), FIELD(sent_bytes), FIELD(network_bytes),
                         FIELD(came_last), FIELD(device_batches), FIELD(finished_device_batches),
                         "blocked_seconds", now.blocked_seconds);
#undef FIELD
}

PyObject *count_step(PyObject *module, PyObject *owner)
{
    roundel_group *group;

    (void)module;
    if (!group_acquire(owner, &group))
        return NULL;
    runtime->count_step(group);
    group_release(owner);
    Py_RETURN_NONE;
}

PyObject *record_timeline(PyObject *module, PyObject *arguments)
{
    PyObject *owner;
    const char *path = NULL;
    roundel_group *group;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O|y", &owner, &path) || !group_acquire(owner, &group))
        return NULL;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status =
        path != NULL ? runtime->start_timeline(group, path) : runtime->stop_timeline(group);
    PyEval_RestoreThread(state);
    group_release(owner);
    return none_or_raise(status);
}

PyObject *is_recording(PyObject *module, PyObject *owner)
{
    roundel_group *group;

    (void)module;
    if (!group_acquire(owner, &group))
        return NULL;

    int is_on = runtime->is_recording(group);
    group_release(owner);
    return PyBool_FromLong(is_on);
}

/* Takes (group, kind, name), and for an end also what the beginning gave. */
static PyObject *mark(PyObject *arguments, void (*edge)(roundel_group *, roundel_span *))
{
    unsigned long long internal[2] = {0};
    roundel_span span;
    roundel_group *group;
    PyObject *owner;

    if (!PyArg_ParseTuple(arguments, "Oiz|(KK)", &owner, &span.kind, &span.name, &internal[0],
                          &internal[1]) ||
        !group_acquire(owner, &group))
        return NULL;
    memcpy(span.internal, internal, sizeof internal);
    edge(group, &span);
    memcpy(internal, span.internal, sizeof internal);
    group_release(owner);
    return Py_BuildValue("KK", internal[0], internal[1]);
}

PyObject *begin_span(PyObject *module, PyObject *arguments)
{
    (void)module;
    return mark(arguments, runtime->begin_span);
}

PyObject *end_span(PyObject *module, PyObject *arguments)
{
    (void)module;
    return mark(arguments, runtime->end_span);
}
