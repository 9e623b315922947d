#include "uncached.h"

#include <stdint.h>

#include "macros.h"

#ifdef __x86_64__
#include <immintrin.h>

/* A line that is written in one instruction leaves the core a third sooner. */
#define COPY_LINES(name, instructions, vector, store)                                              \
    __attribute__((target(instructions))) static void name(char *to, const char *from,             \
                                                           size_t bytes)                           \
    {                                                                                              \
        for (size_t at = 0; at < bytes; at += sizeof(vector))                                      \
            store((vector *)(to + at), *(const vector##_u *)(from + at));                          \
    }

COPY_LINES(copy_whole_lines, "avx512f", __m512i, _mm512_stream_si512)
COPY_LINES(copy_half_lines, "avx", __m256i, _mm256_stream_si256)
COPY_LINES(copy_quarter_lines, "sse2", __m128i, _mm_stream_si128)

void uncached_copy(char *to, const char *from, size_t bytes)
{
    /* Part of a line would cost as much as all of it. */
    size_t head = MIN(-(uintptr_t)to % CACHE_LINE, bytes);
    size_t tail = (bytes - head) % CACHE_LINE;

    memcpy(to, from, head);
    if (__builtin_cpu_supports("avx512f"))
        copy_whole_lines(to + head, from + head, bytes - head - tail);
    else if (__builtin_cpu_supports("avx"))
        copy_half_lines(to + head, from + head, bytes - head - tail);
    else
        copy_quarter_lines(to + head, from + head, bytes - head - tail);
    memcpy(to + bytes - tail, from + bytes - tail, tail);
}
#endif
