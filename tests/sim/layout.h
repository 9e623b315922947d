/* Ways to spread ranks over hosts. */
#ifndef SIM_LAYOUT_H
#define SIM_LAYOUT_H

#include "model/topology.h"
#include "rng.h"

typedef enum layout {
    ONE_HOST,
    A_HOST_EACH,
    TWO_A_HOST,
    EIGHT_A_HOST,
    DEALT_TO_THREE,
    LAST_HOST_LARGE,
    SCATTERED,
    LAYOUT_COUNT
} layout;

extern const char *const layout_names[LAYOUT_COUNT];

/* Release it with topology_free(). */
topology lay_out(layout layout, int size, rng *rng);

void add_servers(topology *self, int count);

int largest_host_of(const topology *topology);

#endif
