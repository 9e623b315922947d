/* The words by which a test tells a scenario what to do, as in "allgather:ordered". */
#ifndef TESTS_WORDS_H
#define TESTS_WORDS_H

#include <string.h>

#include "expect.h"

/* The collective that `words` starts with. A colon ends it. */
static inline roundel_collective collective_in(const char *words)
{
    static const char *const names[] = {[ROUNDEL_ALLREDUCE] = "allreduce",
                                        [ROUNDEL_BROADCAST] = "broadcast",
                                        [ROUNDEL_ALLGATHER] = "allgather",
                                        [ROUNDEL_ALLTOALL] = "alltoall",
                                        [ROUNDEL_REDUCE_SCATTER] = "reduce_scatter",
                                        [ROUNDEL_REDUCE] = "reduce",
                                        [ROUNDEL_SEND] = "send",
                                        [ROUNDEL_SPARSE_ALLREDUCE] = "sparse"};
    size_t length = strcspn(words, ":");

    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (names[i] != NULL && strlen(names[i]) == length && memcmp(names[i], words, length) == 0)
            return (roundel_collective)i;
    }
    FAIL("\"%s\" names no collective", words);
}

/* Whether `word` is one of `words`, which colons separate. */
static inline bool mentions(const char *words, const char *word)
{
    for (;; words++) {
        size_t length = strcspn(words, ":");

        if (length == strlen(word) && memcmp(words, word, length) == 0)
            return true;
        words += length;
        if (*words == '\0')
            return false;
    }
}

#endif
