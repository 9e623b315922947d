/* roundel._core: the plugin table, as Python functions. It knows tensors only as addresses, so it
 * serves every framework, and it keeps to the stable ABI, so one build serves every Python. */
#ifndef PYTHON_EXTENSION_H
#define PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <roundel/plugin.h>
#include <stdbool.h>

extern const roundel_runtime *runtime;

bool errors_add_to(PyObject *module);

/* A new exception for this thread's last error, or NULL with another one raised. */
PyObject *error_from(roundel_status status);

/* Returns NULL, for the caller to pass on. */
PyObject *raise_status(roundel_status status);

static inline PyObject *none_or_raise(roundel_status status)
{
    if (status != ROUNDEL_OK)
        return raise_status(status);
    Py_RETURN_NONE;
}

bool handles_add_to(PyObject *module);

/* Takes (operations, owner, will_wait), and gives a Flight. A NULL `group` is the shared one. */
PyObject *handle_submit(roundel_group *group, PyObject *arguments);

/* The commonest submit, without a tuple for the operation. _core.pyi has its arguments. */
PyObject *handle_reduce_in_place(PyObject *module, PyObject *arguments);

bool groups_add_to(PyObject *module);
/* `store` has set() and get(), and must live until the group has formed. */
void meet_through(PyObject *store, roundel_config *config);
PyObject *open_group(PyObject *module, PyObject *arguments);

/* The library's group for a Group, which stays open until group_put_back(). None gives NULL. False
 * with an exception. */
bool group_borrow(PyObject *object, roundel_group **out);
void group_put_back(PyObject *object);

/* Raises the reason why a Group, or with None the shared one, has ended. */
PyObject *check_group(PyObject *module, PyObject *owner);

/* insight.c. The first argument of each is a Group, or None for the shared one. */
PyObject *read_counters(PyObject *module, PyObject *owner);
PyObject *record(PyObject *module, PyObject *arguments);
PyObject *begin_span(PyObject *module, PyObject *arguments);
PyObject *end_span(PyObject *module, PyObject *arguments);

#endif
