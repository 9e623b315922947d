/* Reads what a launcher or a user has put in the environment. */
#ifndef LAUNCH_VARIABLES_H
#define LAUNCH_VARIABLES_H

#include <stdbool.h>
#include <stddef.h>

enum {
    /* The longest name that DNS allows fits. */
    ADDRESS_BYTES = 256
};

/* NULL if it is unset or blank, or `name` is NULL. */
const char *launch_variable(const char *name);

/* Takes off white space, and the brackets that people put round an IPv6 address. False if it is
 * too long. */
bool launch_read_address(char out[ADDRESS_BYTES], const char *typed, size_t length);

#endif
