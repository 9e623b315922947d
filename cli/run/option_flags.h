/* Flags that the launcher itself has no use for, most of them horovodrun's. Each sets an option for
 * the ranks, or gets a note. */
#ifndef CLI_RUN_OPTION_FLAGS_H
#define CLI_RUN_OPTION_FLAGS_H

#include "flags.h"

/* Reads the flag at `*words` and moves past it, or fails as for an unknown one. */
roundel_status option_flag_read(char ***words, roundel_fault *fault);

void option_flags_print(void);

#endif
