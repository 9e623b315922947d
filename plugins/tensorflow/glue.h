/* What TensorFlow offers only in terms of the C++ standard library. No TensorFlow header is
 * involved, but each rests on a detail of its implementation, which the tests check on every
 * version that is supported. */
#ifndef TENSORFLOW_GLUE_H
#define TENSORFLOW_GLUE_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An asynchronous kernel's `done` is a std::function on TensorFlow's stack, and is gone when the
 * kernel returns. These move it to `room`, and later call and destroy it there. */
typedef struct done_storage {
    void *words[8];
} done_storage;

void done_keep(done_storage *room, void *done);
void done_call(done_storage *room);

/* False if this TensorFlow has no registry of custom calls for the CPU. */
bool xla_register_target(const char *name, void *function);

/* Fails the custom call that was given this status. */
void xla_set_failure(void *status, const char *message);

#ifdef __cplusplus
}
#endif

#endif
