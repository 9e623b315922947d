/* The plugin table's functions for sharded tables. Each takes the table as a tuple of its name,
 * rows and members, and arrays as addresses. */
#ifndef PYTHON_TABLES_H
#define PYTHON_TABLES_H

#include "runtime.h"

PyObject *route_ids(PyObject *module, PyObject *arguments);
PyObject *merge_requests(PyObject *module, PyObject *arguments);
PyObject *list_ids(PyObject *module, PyObject *arguments);

#endif
