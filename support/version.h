#ifndef SUPPORT_VERSION_H
#define SUPPORT_VERSION_H

#include <roundel/roundel.h>

#define VERSION_STRING_OF(token) #token
#define VERSION_JOIN(major, minor, patch)                                                          \
    VERSION_STRING_OF(major) "." VERSION_STRING_OF(minor) "." VERSION_STRING_OF(patch)

/* As in "0.2.0". */
#define VERSION_TEXT                                                                               \
    VERSION_JOIN(ROUNDEL_VERSION_MAJOR, ROUNDEL_VERSION_MINOR, ROUNDEL_VERSION_PATCH)

#endif
