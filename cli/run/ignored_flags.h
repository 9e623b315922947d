/* The flags of horovodrun that mean nothing here. They are accepted so that its scripts run. */
#ifndef CLI_RUN_IGNORED_FLAGS_H
#define CLI_RUN_IGNORED_FLAGS_H

#include "flags.h"

extern const flag_group ignored_flags;

#endif
