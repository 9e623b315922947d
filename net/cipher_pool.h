/* Threads that share the records of one write or read with its caller, for a link that is faster
 * than one core's cipher. The caller takes whichever tasks they have not, so it never waits for a
 * thread to wake. They are started at the first need. */
#ifndef NET_CIPHER_POOL_H
#define NET_CIPHER_POOL_H

#include "record.h"

enum {
    MAX_CIPHER_THREADS = 7
};

typedef struct cipher_pool cipher_pool;

/* NULL if memory ran out. */
cipher_pool *cipher_pool_new(int threads);
/* NULL is ignored. */
void cipher_pool_free(cipher_pool *self);

/* Returns once all are done. It is for one thread at a time. Without a pool, that does them all. */
void cipher_pool_run(cipher_pool *self, cipher *own, record_task *tasks, int count);

#endif
