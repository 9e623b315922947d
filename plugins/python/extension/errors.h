/* The exception classes, and which of them stands for each status. */
#ifndef PYTHON_ERRORS_H
#define PYTHON_ERRORS_H

#include "runtime.h"

bool errors_add_to(PyObject *module);

/* Returns a new exception for this thread's last error, or NULL with another one raised. */
PyObject *error_from(roundel_status status);

/* Returns NULL, for the caller to pass on. */
PyObject *raise_status(roundel_status status);

static inline PyObject *none_or_raise(roundel_status status)
{
    if (status != ROUNDEL_OK)
        return raise_status(status);
    Py_RETURN_NONE;
}

/* For a submit that has been refused with an exception. After refuse_other_threads(), any other
 * thread gets SystemExit in its place, so that one which retries on errors stops. */
void end_thread_if_exiting(void);
PyObject *refuse_other_threads(PyObject *module, PyObject *unused);

#endif
