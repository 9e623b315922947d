#include "host.h"

const roundel_runtime *runtime;
void (*xla_set_failure)(void *status, const char *message);
