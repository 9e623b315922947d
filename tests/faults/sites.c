#include "sites.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "expect.h"

enum {
    MOST_SITES = 4096,
    /* The two that count, this file's, and any that a sanitizer adds. */
    FRAMES = 8
};

typedef struct site {
    const void *caller;
    const void *above;
} site;

static bool is_new(site reached)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static site seen[MOST_SITES];
    static size_t count;
    size_t at = 0;

    pthread_mutex_lock(&mutex);
    while (at < count && (seen[at].caller != reached.caller || seen[at].above != reached.above))
        at++;

    bool is_first = at == count;
    EXPECT(at < MOST_SITES);
    seen[at] = reached;
    count += is_first;
    pthread_mutex_unlock(&mutex);
    return is_first;
}

static const void *frame_above(const void *caller)
{
    void *frames[FRAMES];
    int count = backtrace(frames, FRAMES);

    for (int i = 0; i + 1 < count; i++) {
        if (frames[i] == caller)
            return frames[i + 1];
    }
    return NULL;
}

/* It is the same in every run, and is what addr2line takes. */
static size_t offset_of(const void *address)
{
    Dl_info info;

    return dladdr(address, &info) != 0 ? (uintptr_t)address - (uintptr_t)info.dli_fbase : 0;
}

bool site_fails(const char *function, const void *caller)
{
    const char *wanted = getenv("FAULT_SITE");
    char name[96];

    if (wanted == NULL)
        return false;

    site reached = {caller, frame_above(caller)};
    if (!is_new(reached))
        return false;
    (void)snprintf(name, sizeof name, "%s:%zx:%zx", function, offset_of(reached.caller),
                   offset_of(reached.above));

    bool fails = strcmp(wanted, name) == 0;
    if (fails || strcmp(wanted, "list") == 0)
        (void)fprintf(stderr, "site %s\n", name);
    return fails;
}
