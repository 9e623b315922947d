#include "cipher_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "clock.h"
#include "macros.h"
#include "thread.h"

/* Longer than the system calls between two batches of a transfer. */
static const double spin_seconds = 300e-6;

struct cipher_pool {
    int wanted_threads;
    int thread_count;
    pthread_t threads[MAX_CIPHER_THREADS];

    /* They stay as they are until every task is finished. */
    record_task *tasks;
    int task_count;
    atomic_int unclaimed;
    atomic_int unfinished;

    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    atomic_int sleepers;
    atomic_bool is_stopping;
};

/* False if none was left. */
static bool run_one_task(cipher_pool *self, cipher *own)
{
    int left = atomic_load(&self->unclaimed);

    while (left > 0 && !atomic_compare_exchange_weak(&self->unclaimed, &left, left - 1)) {
    }
    if (left == 0)
        return false;
    cipher_run(own, &self->tasks[self->task_count - left]);
    atomic_fetch_sub(&self->unfinished, 1);
    return true;
}

static bool is_needed(cipher_pool *self)
{
    return atomic_load(&self->unclaimed) > 0 || atomic_load(&self->is_stopping);
}

static void await_work(cipher_pool *self)
{
    for (double end = clock_now() + spin_seconds; clock_now() < end; sched_yield()) {
        if (is_needed(self))
            return;
    }
    pthread_mutex_lock(&self->mutex);
    atomic_fetch_add(&self->sleepers, 1);
    if (!is_needed(self))
        pthread_cond_wait(&self->has_work, &self->mutex);
    atomic_fetch_sub(&self->sleepers, 1);
    pthread_mutex_unlock(&self->mutex);
}

static void *serve(void *argument)
{
    cipher_pool *self = argument;
    cipher *own = cipher_new();

    pthread_setname_np(pthread_self(), "roundel-cipher");
    while (own != NULL && !atomic_load(&self->is_stopping)) {
        if (!run_one_task(self, own))
            await_work(self);
    }
    cipher_free(own);
    return NULL;
}

static void wake_threads(cipher_pool *self)
{
    pthread_mutex_lock(&self->mutex);
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->mutex);
}

/* It does without those that cannot be started. */
static void start_threads(cipher_pool *self)
{
    for (; self->wanted_threads > 0; self->wanted_threads--)
        self->thread_count += thread_start(&self->threads[self->thread_count], serve, self);
}

cipher_pool *cipher_pool_new(int threads)
{
    cipher_pool *self = calloc(1, sizeof *self);

    if (self == NULL)
        return NULL;
    self->wanted_threads = MIN(threads, MAX_CIPHER_THREADS);
    self->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->has_work = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    return self;
}

void cipher_pool_free(cipher_pool *self)
{
    if (self == NULL)
        return;
    atomic_store(&self->is_stopping, true);
    wake_threads(self);
    for (int i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    free(self);
}

void cipher_pool_run(cipher_pool *self, cipher *own, record_task *tasks, int count)
{
    if (self == NULL || count < 2) {
        for (int i = 0; i < count; i++)
            cipher_run(own, &tasks[i]);
        return;
    }
    start_threads(self);
    self->tasks = tasks;
    self->task_count = count;
    atomic_store(&self->unfinished, count);
    atomic_store(&self->unclaimed, count);
    if (atomic_load(&self->sleepers) > 0)
        wake_threads(self);
    while (atomic_load(&self->unfinished) > 0) {
        if (!run_one_task(self, own))
            sched_yield();
    }
}
