#ifndef API_SETTINGS_H
#define API_SETTINGS_H

#include "kernels/kernels.h"
#include "options/options.h"

/* Loads the options, and the instruction set that they come to on this processor. */
roundel_status load_settings(options *options, instruction_set *instructions,
                             const char *const *overrides, roundel_fault *fault);

#endif
