/* An all-reduce of which reduction servers take a share. */
#ifndef COLLECTIVES_SERVED_H
#define COLLECTIVES_SERVED_H

#include "batch.h"
#include "options/options.h"
#include "transfer/link_monitor.h"

/* A job's servers, as all lanes of one rank know them. */
struct server_pool {
    link_monitor links;
    /* As shares_divide() takes them. */
    const double *rates;
    /* For the log, or NULL. */
    const options *options;
    /* By server: whether the ranks have agreed on its loss, in any lane. */
    bool *is_dropped;
};

/* False if memory ran out. `self` must not move afterwards, and `routes` gets its monitor. */
bool server_pool_init(server_pool *self, routes *routes, const double *rates,
                      const options *options);
void server_pool_free(server_pool *self);

/* What one lane's batches keep for this. NULL if memory ran out. */
served *served_new(server_pool *pool);
void served_free(served *self);
size_t served_footprint(const served *self);

/* Whether servers would make the batch's pass over that many bytes quicker. All members find the
 * same. */
bool served_helps(const batch *self, int64_t bytes);

/* In place of move_reduce(). The batch's `next` has been set, and follows the last pass of this.
 * False if memory ran out. */
bool served_begin(batch *self, pass *out, int64_t bytes);

#endif
