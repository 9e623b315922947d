/* Registers the custom calls, for collectives inside a function that XLA has compiled. */
#ifndef TENSORFLOW_XLA_H
#define TENSORFLOW_XLA_H

#include <stdbool.h>

/* Each is false if this TensorFlow offers no way. */
bool xla_register_for_cpu(void);
bool xla_register_for_gpu(void);

#endif
