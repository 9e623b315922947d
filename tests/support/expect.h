/* Checks for test programs that run as ranks. One that fails ends the process. */
#ifndef TESTS_EXPECT_H
#define TESTS_EXPECT_H

#include <roundel/roundel.h>

#include <stdbool.h>

_Noreturn __attribute__((format(printf, 3, 4))) void expectation_failed(const char *file, int line,
                                                                        const char *format, ...);
#define FAIL(...) expectation_failed(__FILE__, __LINE__, __VA_ARGS__)

#define EXPECT(condition) ((condition) ? (void)0 : FAIL("expected %s", #condition))
#define EXPECT_STATUS(wanted, call) expect_status(__FILE__, __LINE__, wanted, call)
#define EXPECT_OK(call) EXPECT_STATUS(ROUNDEL_OK, call)

void expect_status(const char *file, int line, roundel_status wanted, roundel_status got);

/* Names the first element that differs. */
void expect_elements(const char *what, const void *got, const void *wanted, int64_t count,
                     size_t element_bytes);

/* Zeroed memory, which is never NULL. */
void *allocate(size_t bytes);

#endif
