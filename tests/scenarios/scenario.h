/* Small programs that the integration tests run as ranks: `scenario NAME [ARGUMENT]`. Each checks
 * what it can itself, and prints what the test compares across ranks. */
#ifndef TESTS_SCENARIO_H
#define TESTS_SCENARIO_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "trial.h"

typedef struct scenario {
    const char *name;
    void (*run)(const char *argument);
    struct scenario *next;
} scenario;

void scenario_register(scenario *added);

#define SCENARIO(name)                                                                             \
    static void name(const char *argument);                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static scenario entry = {#name, name, NULL};                                               \
        scenario_register(&entry);                                                                 \
    }                                                                                              \
    static void name(__attribute__((unused)) const char *argument)

/* Prints a word, and returns when the test sends a line. */
void pause_for_test(const char *word);

/* Expects a call to fail in that way, and prints the message. */
#define PRINT_FAILURE(status, call) (EXPECT_STATUS(status, call), (void)puts(roundel_last_error()))

roundel_counters counters_of(const job *job);

static inline int number_in(const char *argument)
{
    return (int)strtol(argument, NULL, 10);
}

#endif
