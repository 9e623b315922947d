/* Stores that go straight to memory, without first fetching the line from whoever caches it. Where
 * the processor has none, they are ordinary stores. */
#ifndef SUPPORT_UNCACHED_H
#define SUPPORT_UNCACHED_H

#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>

void uncached_copy(char *to, const char *from, size_t bytes);

/* Returns once every store so far, of either kind, is visible to other cores. */
static inline void uncached_finish(void)
{
    _mm_mfence();
}
#else
static inline void uncached_copy(char *to, const char *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static inline void uncached_finish(void)
{
}
#endif

#endif
