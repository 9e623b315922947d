/* roundel._core.Channel. Only opening one releases the GIL, so threads take turns at the rest. */
#ifndef PYTHON_CHANNEL_H
#define PYTHON_CHANNEL_H

#include "runtime.h"

bool channels_add_to(PyObject *module);

PyObject *open_channel(PyObject *module, PyObject *arguments);

#endif
