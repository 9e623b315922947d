/* What TensorFlow offers only in terms of C++. No TensorFlow header is involved, but each rests on
 * a detail of its implementation. The tests check those of the CUDA build on the newest version,
 * and the others on the oldest too. */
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

/* Whether a plugin provides the devices of type GPU. It then takes the place of TensorFlow's own.
 */
bool tf_gpu_is_pluggable(void);

/* Whether TensorFlow's own GPUs are CUDA's, and tf_cuda_stream() can serve. */
bool tf_has_cuda_devices(void);

/* The compute stream of a kernel that is starting on one of those. */
void *tf_cuda_stream(const void *context);

/* False if this TensorFlow has no registry of custom calls.
 * XlaCustomCallV2 always asks for XLA's status-returning interface, not the typed FFI. */
bool xla_register_target(const char *name, void *function, const char *platform);

/* Fails the custom call that was given this status. */
void xla_fail_call(void *status, const char *message);

#ifdef __cplusplus
}
#endif

#endif
