/* The library's plugin table. Every file includes this first, because Python.h must come first. */
#ifndef PYTHON_RUNTIME_H
#define PYTHON_RUNTIME_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <roundel/plugin.h>
#include <stdbool.h>

/* It is set when the module is imported, and never changes afterwards. */
extern const roundel_runtime *runtime;

/* Returns false with an ImportError. */
bool runtime_connect(void);

/* Converts an integer for "O&" in PyArg_ParseTuple(). */
static inline int to_pointer(PyObject *address, void *out)
{
    *(void **)out = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred();
}

#endif
