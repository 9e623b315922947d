/* The public structs that start with their size. A caller's may be of an earlier or a later version
 * than this one's, which is `size` bytes. `first_size` is that of the first release. */
#ifndef API_STRUCTS_H
#define API_STRUCTS_H

#include "fault.h"
#include "macros.h"

/* Copies the caller's into this version's. It may set nothing that this version does not know. */
roundel_status adopt_struct(void *out, size_t size, size_t first_size, const void *in,
                            const char *type, roundel_fault *fault);

/* Copies this version's into the caller's. What this version does not know becomes zero. */
roundel_status fill_struct(void *out, const void *in, size_t size, size_t first_size,
                           const char *type, roundel_fault *fault);

#endif
