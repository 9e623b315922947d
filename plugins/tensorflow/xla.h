/* Collectives inside a function that XLA has compiled for the CPU. */
#ifndef TENSORFLOW_XLA_H
#define TENSORFLOW_XLA_H

#include <stdbool.h>

/* False if this TensorFlow offers no way. */
bool xla_register(void);

#endif
