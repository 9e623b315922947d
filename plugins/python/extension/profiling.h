/* Counters, the timeline and spans. The first argument of each function is a Group, or None for the
 * shared one. */
#ifndef PYTHON_PROFILING_H
#define PYTHON_PROFILING_H

#include "runtime.h"

PyObject *read_counters(PyObject *module, PyObject *owner);
PyObject *count_step(PyObject *module, PyObject *owner);

/* With a path it starts a timeline, and without one it stops the timeline. */
PyObject *record_timeline(PyObject *module, PyObject *arguments);
PyObject *is_recording(PyObject *module, PyObject *owner);

PyObject *begin_span(PyObject *module, PyObject *arguments);
PyObject *end_span(PyObject *module, PyObject *arguments);

#endif
