/* Ends the program when a check fails, and says how to get there again. */
#ifndef SIM_CHECK_H
#define SIM_CHECK_H

#include "fault.h"

/* Names what is running, such as a seed, for any later failure. */
PRINTF_LIKE(1) void check_context(const char *format, ...);

/* `check` is one of the names in docs/internals/simulation.md. */
PRINTF_LIKE(2) _Noreturn void check_failed(const char *check, const char *format, ...);

#define require(condition, check, ...) ((condition) ? (void)0 : check_failed(check, __VA_ARGS__))

#endif
