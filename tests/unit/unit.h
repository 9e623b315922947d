#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

/* cmocka.h needs these before it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_contains(string, part)                                                              \
    do {                                                                                           \
        if (strstr(string, part) == NULL)                                                          \
            fail_msg("\"%s\" does not contain \"%s\"", string, part);                              \
    } while (0)

/* The library has a macro of the same name. */
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))
#undef fail

#endif
