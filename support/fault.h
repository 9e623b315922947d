/* Filling in a roundel_fault. Each returns the status, so that a caller can `return fail(...)`. */
#ifndef SUPPORT_FAULT_H
#define SUPPORT_FAULT_H

#include <roundel/transport.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The arguments may include the fault's own message, to wrap a cause in its context. */
PRINTF_LIKE(3)
void fault_set(roundel_fault *fault, roundel_status status, const char *format, ...);

/* Appends errno's meaning to the message. */
PRINTF_LIKE(2) void fault_set_from_errno(roundel_fault *fault, const char *format, ...);

static inline roundel_status fault_copy(roundel_fault *to, const roundel_fault *from)
{
    *to = *from;
    return to->status;
}

/* Macros, so that the compiler and the analyser see which status comes back. */
#define fail(fault, status, ...) (fault_set(fault, status, __VA_ARGS__), (status))
#define fail_errno(fault, ...) (fault_set_from_errno(fault, __VA_ARGS__), ROUNDEL_ERROR_SYSTEM)
#define fail_no_memory(fault) fail(fault, ROUNDEL_ERROR_NO_MEMORY, "out of memory")

#endif
