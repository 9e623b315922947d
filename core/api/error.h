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

/* Copies a caller's struct that starts with its size into this version's, which is `size` bytes.
 * The caller's may be longer, as long as it sets nothing that this version does not know. */
roundel_status adopt_struct(void *out, size_t size, size_t first_size, const void *in,
                            const char *type, roundel_fault *fault);

#endif
