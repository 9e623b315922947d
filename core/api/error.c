#include "error.h"

#include <stdlib.h>
#include <string.h>

#define PREFIX "roundel: "

static _Thread_local char last_error[sizeof PREFIX + sizeof(roundel_fault)];

const char *roundel_last_error(void)
{
    return last_error;
}

roundel_status report_fault(const roundel_fault *fault)
{
    text out = TEXT_IN(last_error);

    text_add(&out, PREFIX "%s", fault->message);
    return fault->status;
}

roundel_status report_result(request *request)
{
    if (request->status != ROUNDEL_OK) {
        text out = TEXT_IN(last_error);

        text_add(&out, "%s", request_message(request));
        free(request->message);
    }
    return request->status;
}

void report_misuse(const char *format, ...)
{
    text out = TEXT_IN(last_error);
    va_list arguments;

    text_add(&out, PREFIX);
    va_start(arguments, format);
    text_add_list(&out, format, arguments);
    va_end(arguments);
}

void report_more(const char *format, ...)
{
    text out = {last_error, sizeof last_error, strlen(last_error)};
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&out, format, arguments);
    va_end(arguments);
}
