/* The reports of one health query, as rank 0 has them, and what can be said from them. */
#ifndef WATCHDOG_REPORT_SET_H
#define WATCHDOG_REPORT_SET_H

#include "array.h"
#include "health_messages.h"

typedef struct report_set {
    const topology *topology;
    /* The bodies of the REPORTs, and where each rank's lies. Its length is 0 until it has come. */
    buffer bodies;
    ARRAY(struct {
        size_t offset;
        size_t length;
    })
    places;
    int count;
} report_set;

/* False if memory ran out. */
bool report_set_begin(report_set *self, const topology *topology);
void report_set_add(report_set *self, int rank, blob body);
/* Leaves it empty. */
void report_set_free(report_set *self);

/* False if the rank has not answered. The names in it last until the set changes. */
bool report_set_find(const report_set *self, int rank, report *out);

/* A rank that has not answered does not count as stuck. */
heartbeat report_set_heartbeat(const report_set *self);

/* The one that has waited longest on any rank. Its collective is 0 if there is none. */
op_ref report_set_oldest_wait(const report_set *self);

/* All of it, for `roundel status`. support/status.h has the format. */
void report_set_write_status(const report_set *self, buffer *out);

#endif
