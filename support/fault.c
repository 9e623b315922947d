#include "fault.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "text.h"

void fault_set(roundel_fault *fault, roundel_status status, const char *format, ...)
{
    roundel_fault fresh = {.status = status};
    text message = TEXT_IN(fresh.message);
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&message, format, arguments);
    va_end(arguments);
    *fault = fresh;
}

void fault_set_from_errno(roundel_fault *fault, const char *format, ...)
{
    int code = errno;
    roundel_fault fresh = {.status = ROUNDEL_ERROR_SYSTEM};
    text message = TEXT_IN(fresh.message);
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&message, format, arguments);
    va_end(arguments);
    text_add_errno(&message, code);
    *fault = fresh;
}
