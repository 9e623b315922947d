/* roundel._core.Submission: the Python object that owns a submission, and then its outcome. */
#ifndef PYTHON_HANDLE_H
#define PYTHON_HANDLE_H

#include "runtime.h"

bool handles_add_to(PyObject *module);

/* _core.pyi has the arguments of submit(). A NULL `group` is the shared one. */
PyObject *handle_submit(roundel_group *group, PyObject *arguments);

/* The commonest submit, without a tuple for the operation. _core.pyi has its arguments. */
PyObject *handle_reduce_in_place(PyObject *module, PyObject *arguments);

#endif
