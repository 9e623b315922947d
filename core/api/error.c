#include "error.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"

#define PREFIX "roundel: "

/* No version's structs will come near it, so a larger size is an uninitialised one. */
enum {
    MAX_STRUCT_BYTES = 4096
};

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

roundel_status adopt_struct(void *out, size_t size, size_t first_size, const void *in,
                            const char *type, roundel_fault *fault)
{
    const unsigned char *bytes = in;
    size_t given = *(const size_t *)in;

    if (given < first_size || given > MAX_STRUCT_BYTES)
        return fail(fault, ROUNDEL_ERROR_INVALID, "struct_size is %zu; set it to sizeof(%s)", given,
                    type);
    for (size_t i = size; i < given; i++) {
        if (bytes[i] != 0)
            return fail(fault, ROUNDEL_ERROR_INVALID,
                        "this %s sets a field that Roundel %s does not have; upgrade the library",
                        type, roundel_version());
    }
    memcpy(out, in, MIN(given, size));
    if (given < size)
        memset((char *)out + given, 0, size - given);
    return ROUNDEL_OK;
}
