/* roundel._core.Submission: the Python object that owns a submission, and then its outcome. */
#ifndef PYTHON_HANDLE_H
#define PYTHON_HANDLE_H

#include "submission.h"

/* Signals get their turn this often during a wait. */
static const double wait_slice_seconds = 0.1;

bool handles_add_to(PyObject *module);

/* _core.pyi has the arguments of submit(). A NULL `group` is the shared one. */
PyObject *handle_submit(roundel_group *group, PyObject *arguments);

/* Each takes over the submission. A wait for the first's handle gives `result`, and the second
 * waits without one. */
PyObject *handle_new(submission *started, PyObject *result);
PyObject *handle_wait(submission *started, PyObject *result);

#endif
