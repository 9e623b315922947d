/* Operations that were submitted together, with all that must live until they complete. Every
 * function needs the GIL. */
#ifndef PYTHON_FLIGHT_H
#define PYTHON_FLIGHT_H

#include "extension.h"

typedef struct flight flight;

/* `tuples` is a tuple of those that roundel._operations makes, and `owner` holds their memory. With
 * `seconds`, it waits for up to that long. NULL with an exception if nothing was started. A NULL
 * `group` is the shared one. */
flight *flight_begin(roundel_group *group, PyObject *tuples, PyObject *owner, double seconds);

/* The same for one operation in the shared group, whose output has a known size. */
flight *flight_begin_one(roundel_op *op, PyObject *shape, PyObject *owner, double seconds);

bool flight_has_landed(const flight *self);

/* Works towards that for about so many seconds, without the GIL. */
void flight_await(const flight *self, double seconds);

/* Frees one that has landed. Returns what its allocators gave, or else an exception that is not yet
 * raised; NULL if even that fails. */
PyObject *flight_end(flight *self);

/* For one that nobody will wait for. It is freed some time after it has landed. */
void flight_abandon(flight *self);

#endif
