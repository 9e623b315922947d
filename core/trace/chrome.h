/* Writes trace events in the Chrome trace format. docs/reference/formats.md describes them. */
#ifndef TRACE_CHROME_H
#define TRACE_CHROME_H

#include "array.h"
#include "event.h"
#include "model/topology.h"

#define CHROME_ENDING "\n]\n"

/* Operations overlap, and a viewer wants those of one track to follow each other. */
typedef struct tracks {
    /* When each one's last operation ended. */
    ARRAY(uint64_t) ends;
    size_t next;
    /* How many pair lanes have their labels. */
    uint64_t labelled_pair_lanes;
} tracks;

typedef struct chrome {
    /* For the caller to take. Its `failed` also tells of any other lack of memory. */
    buffer text;
    const topology *topology;
    double origin;
    /* By rank. */
    tracks *tracks;
} chrome;

/* Writes the first events. False if memory ran out; free it all the same. */
bool chrome_init(chrome *self, const topology *topology, double origin);
void chrome_free(chrome *self);

void chrome_add(chrome *self, int rank, const trace_event *event);

#endif
