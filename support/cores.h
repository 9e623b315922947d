#ifndef SUPPORT_CORES_H
#define SUPPORT_CORES_H

#include <stdint.h>

/* Usable cores against the ranks that compete for them. */
typedef enum core_supply {
    CORES_OVERSUBSCRIBED, /* Fewer than one each. */
    CORES_ONE_EACH,
    CORES_TO_SPARE /* Two or more each: one for the trainer and one for the coordinator. */
} core_supply;

/* The cores' worth of time that this process may use: the tightest limit on its control group and
 * those above it, in either version. INT32_MAX if there is none. */
int32_t cores_by_quota(void);

#endif
