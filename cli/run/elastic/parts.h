/* What the pool's files offer each other. */
#ifndef CLI_RUN_ELASTIC_PARTS_H
#define CLI_RUN_ELASTIC_PARTS_H

#include "pool.h"

enum {
    /* A worker that has lasted so long is sure to have the state, and clears its host's record. */
    PROBATION_SECONDS = 60
};

#define ANY_SITE SIZE_MAX

/* pool.c. Hires nobody from now on, and calls on_end(). */
void pool_end(pool *self, int status, const char *message);

/* sites.c. These hosts replace the ones before. False if memory ran out. */
bool pool_adopt_hosts(pool *self, const host *hosts, size_t count);
/* Runs the discovery script, if there is one and it is due. */
void pool_discover(pool *self);

/* hiring.c. How many workers there are at a site or, with ANY_SITE, in all. */
int pool_count(const pool *self, size_t site);
/* Starts as many as there is room for. */
void pool_hire(pool *self);

/* departures.c. For a worker that never started, or whose host is lost. */
void pool_note_trouble(hand *worker, int status, const char *message);
/* Whether the job may need new workers although one has finished. */
bool pool_is_in_doubt(const pool *self, double now);
/* NULL unless there is one with that number which is not over. */
hand *pool_hand_numbered(const pool *self, int number);

/* ending.c. For every review, once a worker has finished and nobody is hired any more. */
void pool_await_the_rest(pool *self, double now);
/* Whether it has been killed for staying frozen. */
bool hand_is_written_off(const hand *worker);

#endif
