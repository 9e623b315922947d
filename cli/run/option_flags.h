/* The flags of `roundel run` that stand for the library's options. Each sets a variable in this
 * process, so that the ranks inherit it. */
#ifndef CLI_RUN_OPTION_FLAGS_H
#define CLI_RUN_OPTION_FLAGS_H

#include "flags.h"

/* The group's apply() takes a job_spec. */
extern const flag_group option_flags;

#endif
