/* roundel._core.InPlace: all-reduces of a framework's plain tensors, which are too short to afford
 * a plan in Python. */
#ifndef PYTHON_IN_PLACE_H
#define PYTHON_IN_PLACE_H

#include "runtime.h"

bool in_place_add_to(PyObject *module);

#endif
