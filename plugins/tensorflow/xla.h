/* Collectives inside a function that XLA has compiled.
 *
 * TensorFlow's XlaCustomCallV2 always asks for API_VERSION_STATUS_RETURNING_UNIFIED, so the targets
 * have those signatures and not the typed FFI's. Every call has a token of 4 bytes after its
 * operands and after its results, which orders the calls. */
#ifndef TENSORFLOW_XLA_H
#define TENSORFLOW_XLA_H

#include <stdbool.h>

/* Each is false if this TensorFlow offers no way. */
bool xla_register_for_cpu(void);
bool xla_register_for_gpu(void);

#endif
