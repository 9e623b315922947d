#ifndef SUPPORT_CORES_H
#define SUPPORT_CORES_H

#include <stdint.h>

/* The cores' worth of time that this process may use: the tightest limit on its control group and
 * those above it, in either version. INT32_MAX if there is none. */
int32_t cores_by_quota(void);

#endif
