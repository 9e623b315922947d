/* How an all-reduce is divided between reduction servers and the hosts of its ranks, so that no
 * link is busy for longer than it has to be. */
#ifndef SCHEDULE_SHARES_H
#define SCHEDULE_SHARES_H

#include <stdbool.h>
#include <stdint.h>

enum {
    /* Shares are in these parts of a whole batch. */
    SHARE_PARTS = 1 << 24,
    /* Two hosts send each byte once without any help. */
    FEWEST_SERVED_HOSTS = 3
};

/* The servers' shares lie end to end, from 0 to `total`. The hosts reduce the rest. */
typedef struct server_share {
    int32_t from;
    int32_t to;
    int32_t total;
} server_share;

/* `rates` has each server's bandwidth over that of the slowest host, or 0 for one that is not to be
 * used. Returns the part of a batch that each host then no longer has to send. */
double shares_divide(const double *rates, int servers, int hosts, server_share *out);

#endif
