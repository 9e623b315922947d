/* roundel._core.Group: a group apart from the shared one, which forms through a Python store. */
#ifndef PYTHON_GROUP_H
#define PYTHON_GROUP_H

#include "runtime.h"

bool groups_add_to(PyObject *module);

/* `store` has set() and get(), and must live until the group has formed. */
void config_use_store(roundel_config *config, PyObject *store);

PyObject *open_group(PyObject *module, PyObject *arguments);

/* Finds the library's group for a Group, and keeps it open until group_release(). None gives NULL.
 * Returns false with an exception. */
bool group_acquire(PyObject *object, roundel_group **out);
void group_release(PyObject *object);

/* Raises the reason why a Group, or with None the shared one, has ended. */
PyObject *check_group(PyObject *module, PyObject *owner);

#endif
