#include "expect.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void expectation_failed(const char *file, int line, const char *format, ...)
{
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%s:%d: %s\n", file, line, message);
    (void)fflush(stdout);
    _Exit(EXIT_FAILURE);
}

void expect_status(const char *file, int line, roundel_status wanted, roundel_status got)
{
    if (got != wanted)
        expectation_failed(file, line, "expected status %d, but got %d: %s", (int)wanted, (int)got,
                           got != ROUNDEL_OK ? roundel_last_error() : "success");
}

void expect_elements(const char *what, const void *got, const void *wanted, int64_t count,
                     size_t element_bytes)
{
    for (int64_t i = 0; i < count; i++) {
        uint64_t a = 0;
        uint64_t b = 0;

        memcpy(&a, (const char *)got + (size_t)i * element_bytes, element_bytes);
        memcpy(&b, (const char *)wanted + (size_t)i * element_bytes, element_bytes);
        if (a != b)
            FAIL("%s: element %" PRId64 " of %" PRId64 " has bits %#" PRIx64 ", not %#" PRIx64,
                 what, i, count, a, b);
    }
}

void *allocate(size_t bytes)
{
    void *memory = calloc(bytes > 0 ? bytes : 1, 1);

    if (memory == NULL)
        FAIL("cannot allocate %zu bytes", bytes);
    return memory;
}
