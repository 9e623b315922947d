#include "errors.h"

static PyObject *roundel_error;
static PyObject *mismatch_error;
static PyObject *peer_lost_error;
static PyObject *dismissed_error;
/* The thread that runs the exit handlers, once ours are over, and until then 0. */
static unsigned long exiting_thread;

static bool add_error(PyObject *module, PyObject **out, const char *path, PyObject *base,
                      const char *doc)
{
    *out = PyErr_NewExceptionWithDoc(path, doc, base, NULL);
    return *out != NULL && PyObject_SetAttrString(module, strchr(path, '.') + 1, *out) == 0;
}

bool errors_add_to(PyObject *module)
{
    return add_error(module, &roundel_error, "roundel.RoundelError", PyExc_RuntimeError,
                     "An operation failed for a reason other than its arguments.") &&
           add_error(module, &mismatch_error, "roundel.MismatchError", roundel_error,
                     "Ranks disagree about one tensor. The job carries on.") &&
           add_error(module, &peer_lost_error, "roundel.PeerLostError", roundel_error,
                     "A rank died, stopped answering or shut down. The job has ended.") &&
           add_error(module, &dismissed_error, "roundel.DismissedError", roundel_error,
                     "This process is no part of the elastic job any more.");
}

static PyObject *class_of(roundel_status status)
{
    switch (status) {
    case ROUNDEL_ERROR_INVALID:
    case ROUNDEL_ERROR_DUPLICATE:
    case ROUNDEL_ERROR_NOT_STARTED:
        return PyExc_ValueError;
    case ROUNDEL_ERROR_MISMATCH:
        return mismatch_error;
    case ROUNDEL_ERROR_PEER_LOST:
    case ROUNDEL_ERROR_SHUTDOWN:
    case ROUNDEL_ERROR_TIMEOUT:
        return peer_lost_error;
    case ROUNDEL_ERROR_DISMISSED:
        return dismissed_error;
    case ROUNDEL_ERROR_NO_MEMORY:
        return PyExc_MemoryError;
    default:
        return roundel_error;
    }
}

PyObject *error_from(roundel_status status)
{
    const char *message = runtime->last_error();

    /* Paths and host names need not be UTF-8. */
    return PyObject_CallFunction(
        class_of(status), "N",
        PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "backslashreplace"));
}

PyObject *raise_status(roundel_status status)
{
    PyObject *error = error_from(status);

    if (error != NULL)
        PyErr_SetObject(class_of(status), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *refuse_other_threads(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    exiting_thread = PyThread_get_thread_ident();
    Py_RETURN_NONE;
}

void end_thread_if_exiting(void)
{
    if (exiting_thread != 0 && exiting_thread != PyThread_get_thread_ident())
        PyErr_SetNone(PyExc_SystemExit);
}
