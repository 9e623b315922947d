/* Stores that go straight to memory, without first fetching the line from whoever caches it. Where
 * the processor has none, they are ordinary stores. */
#ifndef SUPPORT_UNCACHED_H
#define SUPPORT_UNCACHED_H

#include <stdint.h>
#include <string.h>

#include "macros.h"

#ifdef __x86_64__
#include <emmintrin.h>

static inline void uncached_copy(char *to, const char *from, size_t bytes)
{
    /* Part of a line would cost as much as all of it. */
    size_t done = MIN(-(uintptr_t)to % CACHE_LINE, bytes);

    memcpy(to, from, done);
    for (; bytes - done >= CACHE_LINE; done += CACHE_LINE) {
        for (size_t at = done; at < done + CACHE_LINE; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + at), *(const __m128i_u *)(from + at));
    }
    memcpy(to + done, from + done, bytes - done);
}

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
