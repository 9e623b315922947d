#include "heap.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    BLOCK_BYTES = 31 << 20
};

/* None of its pages is touched, but for the header's. */
static void free_a_large_block(void)
{
    void *volatile block = malloc(BLOCK_BYTES);

    free(block);
}

void heap_keep_freed_memory(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, free_a_large_block);
}
