#include "variables.h"

#include <stdlib.h>
#include <string.h>

#include "parse.h"

const char *launch_variable(const char *name)
{
    const char *value = name != NULL ? getenv(name) : NULL;

    return value != NULL && !parse_is_blank(value) ? value : NULL;
}

bool launch_read_address(char out[ADDRESS_BYTES], const char *typed, size_t length)
{
    static const char padding[] = " \t\r\n[]";

    for (; length > 0 && strchr(padding, typed[0]) != NULL; length--)
        typed++;
    while (length > 0 && strchr(padding, typed[length - 1]) != NULL)
        length--;
    if (length >= ADDRESS_BYTES)
        return false;
    memcpy(out, typed, length);
    out[length] = '\0';
    return true;
}
