/* Decides which call fails. A site is a function with the two return addresses above it, so that
 * each user of a helper such as array_grow() counts apart.
 *
 * With FAULT_SITE=list, each site is written to standard error when it is first reached. With
 * FAULT_SITE set to one of those, the first call from there fails, and that is written instead. */
#ifndef FAULTS_SITES_H
#define FAULTS_SITES_H

#include <stdbool.h>

/* `caller` is the return address of the call to `function`. Any thread. */
bool site_fails(const char *function, const void *caller);

#endif
