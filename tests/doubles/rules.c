/* Reporting, chance, and the account of handles. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

static const char *const kind_names[HANDLE_KINDS] = {"stream", "event", "device allocation",
                                                     "pinned allocation", "communicator"};

static handle *_Atomic newest[HANDLE_KINDS];
static atomic_long unreleased[HANDLE_KINDS];
static atomic_long counters[DOUBLE_COUNTERS];
static _Atomic uint64_t chance;
static atomic_long calls_to_spare = -1;
static const char *_Atomic failed_call;
static _Thread_local const char *outer_call;

void broken(const char *format, ...)
{
    char message[512];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "double: %s\n", message);
    (void)fflush(stdout);
    _Exit(DOUBLE_EXIT_CODE);
}

void *zeroed(size_t bytes)
{
    void *memory = calloc(bytes > 0 ? bytes : 1, 1);

    REQUIRE(memory != NULL, "cannot allocate %zu bytes", bytes);
    return memory;
}

int setting(const char *name, int otherwise)
{
    const char *text = getenv(name);
    char *end;

    if (text == NULL || *text == '\0')
        return otherwise;

    long value = strtol(text, &end, 10);
    REQUIRE(*end == '\0' && value == (int)value, "%s=%s is not a number", name, text);
    return (int)value;
}

/* Ranks that were late at the same moments would hide faults from each other. */
__attribute__((constructor)) static void seed(void)
{
    chance = (uint64_t)setting("DOUBLE_SEED", 0) << 32 | (uint32_t)setting("RANK", 0);
}

int draw(int choices)
{
    /* SplitMix64. It is relaxed so that ThreadSanitizer does not take it for synchronisation. */
    uint64_t bits = atomic_fetch_add_explicit(&chance, 0x9e3779b97f4a7c15U, memory_order_relaxed);

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return (int)((bits ^ bits >> 31) % (uint64_t)choices);
}

void counter_add(double_counter which, long count)
{
    counters[which] += count;
}

long double_count(double_counter counter)
{
    return counters[counter];
}

void double_plan_failure(int spared)
{
    calls_to_spare = spared;
}

const char *double_end_failure(void)
{
    calls_to_spare = -1;
    return failed_call;
}

bool is_to_fail(const char *call)
{
    /* Relaxed, as in draw(). */
    if (atomic_fetch_sub_explicit(&calls_to_spare, 1, memory_order_relaxed) != 0)
        return false;
    failed_call = outer_call != NULL ? outer_call : call;
    return true;
}

void name_outer_call(const char *call)
{
    outer_call = call;
}

bool is_dropped(const char *kind)
{
    const char *dropped = getenv("DOUBLE_DROP");

    return dropped != NULL && strcmp(dropped, kind) == 0;
}

void *handle_new(handle_kind kind, size_t bytes)
{
    handle *self = zeroed(bytes);

    self->kind = kind;
    do
        self->older = newest[kind];
    while (!atomic_compare_exchange_weak(&newest[kind], &(handle *){self->older}, self));
    unreleased[kind]++;
    return self;
}

void handle_check(const void *self, handle_kind kind, const char *call)
{
    const handle *given = self;

    REQUIRE(given != NULL && given->kind == kind, "%s was given no %s", call, kind_names[kind]);
    REQUIRE(!given->released, "%s was given a released %s", call, kind_names[kind]);
}

void handle_release(void *self, handle_kind kind, const char *call)
{
    handle_check(self, kind, call);
    ((handle *)self)->released = true;
    unreleased[kind]--;
}

void *handle_newest(handle_kind kind)
{
    return newest[kind];
}

__attribute__((destructor)) static void report_leaks(void)
{
    /* A framework keeps its streams and its memory to the end. */
    for (int kind = setting("DOUBLE_FRAMEWORK", 0) ? HANDLE_COMMUNICATOR : 0; kind < HANDLE_KINDS;
         kind++)
        REQUIRE(unreleased[kind] == 0, "leaked at exit: %ld of kind %s", (long)unreleased[kind],
                kind_names[kind]);
}
