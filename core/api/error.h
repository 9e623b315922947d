/* The calling thread's last error. Each returns the status, for the public function to return. */
#ifndef API_ERROR_H
#define API_ERROR_H

#include "fault.h"
#include "model/request.h"

roundel_status report_fault(const roundel_fault *fault);

/* Reports the result of a request that is done, and frees its message. */
roundel_status report_result(request *request);

/* ROUNDEL_ERROR_INVALID, for a bad argument. */
PRINTF_LIKE(1) void report_misuse(const char *format, ...);
#define refuse(...) (report_misuse(__VA_ARGS__), ROUNDEL_ERROR_INVALID)

/* Adds to what was reported last. */
PRINTF_LIKE(1) void report_more(const char *format, ...);

#endif
