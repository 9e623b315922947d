/* What the custom calls need from the plugin that they are linked into. It sets both before any
 * call runs. */
#ifndef XLA_HOST_H
#define XLA_HOST_H

#include <roundel/plugin.h>
#include <stdbool.h>

extern const roundel_runtime *runtime;

/* Fails the call that was given `status`. The message is UTF-8. */
extern void (*xla_set_failure)(void *status, const char *message);

#endif
