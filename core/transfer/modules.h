/* Transports that are loaded at run time. */
#ifndef TRANSFER_MODULES_H
#define TRANSFER_MODULES_H

#include "options/options.h"

/* Each loads a module and probes it. A failure has the status ROUNDEL_ERROR_INVALID. On success,
 * `out` is this version's struct, and `fault` has what the probe said, if anything. */

/* One that comes with Roundel. */
roundel_status module_load(const options *options, const char *name, roundel_transport *out,
                           roundel_fault *fault);

/* The one that ROUNDEL_TRANSPORT names. If it names none, `out` is all zeros. */
roundel_status module_load_chosen(const options *options, roundel_transport *out,
                                  roundel_fault *fault);

#endif
