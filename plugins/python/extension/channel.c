#include "channel.h"

#include "errors.h"

typedef struct own_channel {
    PyObject base;
    roundel_channel *channel; /* NULL once it is closed. */
} own_channel;

static PyTypeObject *channel_type;

/* The end of a connection is no PeerLostError, which says that a job has ended. */
static PyObject *raise_failure(roundel_status status)
{
    if (status == ROUNDEL_ERROR_PEER_LOST)
        return PyErr_Format(PyExc_EOFError, "%s", runtime->last_error());
    return raise_status(status);
}

/* NULL with an exception if it is closed. */
static roundel_channel *channel_of(PyObject *object)
{
    roundel_channel *channel = ((own_channel *)object)->channel;

    if (channel == NULL)
        PyErr_SetString(PyExc_EOFError, "roundel: the connection has been closed");
    return channel;
}

PyObject *open_channel(PyObject *module, PyObject *arguments)
{
    int socket, is_caller;
    const char *secret, *peer;
    double seconds;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "ipssd", &socket, &is_caller, &secret, &peer, &seconds))
        return NULL;

    own_channel *self = (own_channel *)PyType_GenericAlloc(channel_type, 0);
    if (self == NULL)
        return NULL;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status =
        runtime->open_channel(socket, is_caller, secret, peer, seconds, &self->channel);
    PyEval_RestoreThread(state);
    if (status == ROUNDEL_OK)
        return &self->base;
    Py_DECREF(self);
    return raise_failure(status);
}

static PyObject *send_message(PyObject *object, PyObject *message)
{
    roundel_channel *channel = channel_of(object);
    char *data;
    Py_ssize_t bytes;
    int is_sent;

    if (channel == NULL || PyBytes_AsStringAndSize(message, &data, &bytes) != 0)
        return NULL;

    roundel_status status = runtime->send_message(channel, data, (size_t)bytes, &is_sent);
    return status == ROUNDEL_OK ? PyBool_FromLong(is_sent) : raise_failure(status);
}

static PyObject *receive_message(PyObject *object, PyObject *unused)
{
    roundel_channel *channel = channel_of(object);
    void *data;
    size_t bytes;

    (void)unused;
    if (channel == NULL)
        return NULL;

    roundel_status status = runtime->receive_message(channel, &data, &bytes);
    if (status != ROUNDEL_OK)
        return raise_failure(status);
    if (data == NULL)
        Py_RETURN_NONE;

    PyObject *message = PyBytes_FromStringAndSize(data, (Py_ssize_t)bytes);
    free(data);
    return message;
}

static PyObject *close_channel(PyObject *object, PyObject *unused)
{
    own_channel *self = (own_channel *)object;

    (void)unused;
    runtime->close_channel(self->channel);
    self->channel = NULL;
    Py_RETURN_NONE;
}

static void deallocate(PyObject *object)
{
    runtime->close_channel(((own_channel *)object)->channel);
    PyObject_Free(object);
    Py_DECREF(channel_type);
}

bool channels_add_to(PyObject *module)
{
    static PyMethodDef methods[] = {{"send", send_message, METH_O, NULL},
                                    {"receive", receive_message, METH_NOARGS, NULL},
                                    {"close", close_channel, METH_NOARGS, NULL},
                                    {0}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, deallocate}, {0}};
    static PyType_Spec spec = {"roundel._core.Channel", sizeof(own_channel), 0, Py_TPFLAGS_DEFAULT,
                               slots};

    channel_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return channel_type != NULL &&
           PyObject_SetAttrString(module, "Channel", (PyObject *)channel_type) == 0;
}
