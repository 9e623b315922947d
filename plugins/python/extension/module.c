/* roundel._core: the plugin table, as Python functions. It knows tensors only as addresses or
 * through DLPack, so it serves every framework, and it keeps to the stable ABI, so one build serves
 * every Python.
 *
 * This file has the functions for the shared group. Those that block do so without the GIL. */
#include "channel.h"
#include "errors.h"
#include "group.h"
#include "handle.h"
#include "in_place.h"
#include "profiling.h"
#include "tables.h"

static PyObject *init(PyObject *module, PyObject *arguments)
{
    roundel_config config = {.struct_size = sizeof config};
    PyObject *comm_address, *store = NULL;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O|iiO", &comm_address, &config.rank, &config.size, &store))
        return NULL;
    config.mpi_comm = PyLong_AsVoidPtr(comm_address);
    if (PyErr_Occurred())
        return NULL;
    if (store != NULL)
        config_use_store(&config, store);

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->init(&config);
    PyEval_RestoreThread(state);
    return PyErr_Occurred() ? NULL : none_or_raise(status);
}

static PyObject *shut_down(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->shutdown();
    PyEval_RestoreThread(state);
    return none_or_raise(status);
}

static PyObject *commit(PyObject *module, PyObject *leaving)
{
    (void)module;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->commit(leaving == Py_True);
    PyEval_RestoreThread(state);
    if (status != ROUNDEL_OK && status != ROUNDEL_ERROR_CHANGING)
        return raise_status(status);
    return PyBool_FromLong(status == ROUNDEL_ERROR_CHANGING);
}

static PyObject *recover(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->recover();
    PyEval_RestoreThread(state);
    return none_or_raise(status);
}

static PyObject *place(PyObject *module, PyObject *arguments)
{
    roundel_place found = {.struct_size = sizeof found};
    int process_set;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "i", &process_set))
        return NULL;

    roundel_status status = runtime->place(process_set, &found);
    if (status != ROUNDEL_OK)
        return raise_status(status);
    return Py_BuildValue("iiiiiiiiiL", found.rank, found.size, found.local_rank, found.local_size,
                         found.cross_rank, found.cross_size, found.homogeneous, found.set_rank,
                         found.set_size, (long long)found.epoch);
}

/* The ranks come as the bytes of an array of int. */
static PyObject *add_process_set(PyObject *module, PyObject *arguments)
{
    const char *ranks;
    Py_ssize_t bytes;
    int id;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "y#", &ranks, &bytes))
        return NULL;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status =
        runtime->add_process_set((const void *)ranks, (int)((size_t)bytes / sizeof(int)), &id);
    PyEval_RestoreThread(state);
    return status == ROUNDEL_OK ? PyLong_FromLong(id) : raise_status(status);
}

static PyObject *remove_process_set(PyObject *module, PyObject *arguments)
{
    int id;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "i", &id))
        return NULL;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->remove_process_set(id);
    PyEval_RestoreThread(state);
    return none_or_raise(status);
}

static PyObject *submit(PyObject *module, PyObject *arguments)
{
    (void)module;
    return handle_submit(NULL, arguments);
}

static void note_transport(const char *topic, const char *name, const char *value, const char *note,
                           void *user)
{
    (void)note;
    if (PyErr_Occurred() || strcmp(topic, "transport") != 0)
        return;

    PyObject *state = PyUnicode_FromString(value);
    if (state != NULL)
        (void)PyDict_SetItemString(user, name, state);
    Py_XDECREF(state);
}

static PyObject *transports(PyObject *module, PyObject *unused)
{
    PyObject *states = PyDict_New();

    (void)module, (void)unused;
    if (states == NULL)
        return NULL;

    roundel_status status = runtime->inspect(NULL, note_transport, states);
    if (status == ROUNDEL_OK && !PyErr_Occurred())
        return states;
    Py_DECREF(states);
    return status != ROUNDEL_OK ? raise_status(status) : NULL;
}

static PyObject *read_option(PyObject *module, PyObject *arguments)
{
    const char *name, *text = NULL;
    char value[ROUNDEL_OPTION_BYTES];

    (void)module;
    if (!PyArg_ParseTuple(arguments, "s|y", &name, &text))
        return NULL;

    roundel_status status = roundel_read_option(name, text, value);
    return status == ROUNDEL_OK ? PyUnicode_DecodeFSDefault(value) : raise_status(status);
}

static PyObject *drop_residuals(PyObject *module, PyObject *number)
{
    long long error_feedback = PyLong_AsLongLong(number);

    (void)module;
    if (PyErr_Occurred())
        return NULL;
    runtime->drop_residuals(NULL, error_feedback);
    Py_RETURN_NONE;
}

static void free_in_arena(PyObject *capsule)
{
    runtime->arena_free(PyCapsule_GetPointer(capsule, NULL));
}

/* (address, capsule that owns it). */
static PyObject *allocate_in_arena(PyObject *module, PyObject *number)
{
    size_t bytes = PyLong_AsSize_t(number);
    void *memory;

    (void)module;
    /* What does not fit becomes the largest size, which the library refuses with its limit. */
    PyErr_Clear();

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->arena_allocate(NULL, bytes, &memory);
    PyEval_RestoreThread(state);
    if (status != ROUNDEL_OK)
        return raise_status(status);

    PyObject *capsule = PyCapsule_New(memory, NULL, free_in_arena);
    if (capsule == NULL)
        runtime->arena_free(memory);
    return Py_BuildValue("NN", PyLong_FromVoidPtr(memory), capsule);
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyMethodDef functions[] = {
        {"init", init, METH_VARARGS, NULL},
        {"shutdown", shut_down, METH_NOARGS, NULL},
        {"refuse_other_threads", refuse_other_threads, METH_NOARGS, NULL},
        {"commit", commit, METH_O, NULL},
        {"recover", recover, METH_NOARGS, NULL},
        {"place", place, METH_VARARGS, NULL},
        {"add_process_set", add_process_set, METH_VARARGS, NULL},
        {"remove_process_set", remove_process_set, METH_VARARGS, NULL},
        {"submit", submit, METH_VARARGS, NULL},
        {"open_group", open_group, METH_VARARGS, NULL},
        {"open_channel", open_channel, METH_VARARGS, NULL},
        {"check", check_group, METH_O, NULL},
        {"counters", read_counters, METH_O, NULL},
        {"record_timeline", record_timeline, METH_VARARGS, NULL},
        {"drop_residuals", drop_residuals, METH_O, NULL},
        {"allocate_in_arena", allocate_in_arena, METH_O, NULL},
        {"count_step", count_step, METH_O, NULL},
        {"is_recording", is_recording, METH_O, NULL},
        {"begin_span", begin_span, METH_VARARGS, NULL},
        {"end_span", end_span, METH_VARARGS, NULL},
        {"transports", transports, METH_NOARGS, NULL},
        {"read_option", read_option, METH_VARARGS, NULL},
        {"route_ids", route_ids, METH_VARARGS, NULL},
        {"merge_requests", merge_requests, METH_VARARGS, NULL},
        {"list_ids", list_ids, METH_VARARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "roundel._core", .m_size = -1,
                                     .m_methods = functions};

    if (!runtime_connect())
        return NULL;

    PyObject *module = PyModule_Create(&definition);
    if (module != NULL &&
        !(errors_add_to(module) && handles_add_to(module) && in_place_add_to(module) &&
          groups_add_to(module) && channels_add_to(module) &&
          PyModule_AddStringConstant(module, "version", runtime->version()) == 0))
        Py_CLEAR(module);
    return module;
}
