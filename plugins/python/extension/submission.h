/* Operations that were submitted together, with all that must live until they complete. Every
 * function needs the GIL. */
#ifndef PYTHON_SUBMISSION_H
#define PYTHON_SUBMISSION_H

#include "runtime.h"

typedef struct submission submission;

/* Makes the operations on a device stream-ordered. */
typedef struct stream_order {
    void *stream;
    void *workspace;
} stream_order;

/* `tuples` is a tuple of those that roundel._ops.operations makes, and `owner` holds their memory.
 * With `seconds`, it waits for up to that long. A NULL `group` is the shared one. Returns NULL with
 * an exception if nothing was started. `order` may be NULL. */
submission *submission_start(roundel_group *group, PyObject *tuples, PyObject *owner,
                             const stream_order *order, double seconds);

/* The same in the shared group, for operations whose outputs have known sizes. */
submission *submission_start_ops(const roundel_op *ops, int count, PyObject *owner, double seconds);

bool submission_is_complete(const submission *self);

/* Drives its operations for about so many seconds, without the GIL. */
void submission_await(const submission *self, double seconds, bool is_background);

/* Frees one that is complete. Returns what its allocators gave, or else an exception that is not
 * yet raised, or NULL if even that fails. With `stream`, that one waits in place of the submit's.
 */
PyObject *submission_finish(submission *self, void *const *stream);

/* Takes one that nobody will wait for, and frees it some time after it is complete. */
void submission_abandon(submission *self);

#endif
