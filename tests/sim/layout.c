#include "layout.h"

#include <stdio.h>
#include <string.h>

#include "heap.h"

const char *const layout_names[LAYOUT_COUNT] = {
    [ONE_HOST] = "on one host",
    [A_HOST_EACH] = "with a host each",
    [TWO_A_HOST] = "at 2 a host",
    [EIGHT_A_HOST] = "at 8 a host",
    [DEALT_TO_THREE] = "dealt to 3 hosts",
    [LAST_HOST_LARGE] = "half of them on the last host",
    [SCATTERED] = "scattered",
};

static int host_for(layout layout, int rank, const topology *so_far, rng *rng)
{
    switch (layout) {
    case A_HOST_EACH:
        return rank;
    case TWO_A_HOST:
        return rank / 2;
    case EIGHT_A_HOST:
        return rank / 8;
    case DEALT_TO_THREE:
        return rank % 3;
    case LAST_HOST_LARGE:
        return MIN(rank, so_far->size / 2);
    case SCATTERED:
        return one_in(rng, 3) ? so_far->host_count : rng_below(rng, so_far->host_count);
    default:
        return 0;
    }
}

topology lay_out(layout layout, int size, rng *rng)
{
    topology self = {.size = size,
                     .hosts = heap_take((size_t)size, sizeof(int)),
                     .host_names = heap_take((size_t)size, sizeof(host_name))};

    for (int rank = 0; rank < size; rank++) {
        int host = self.hosts[rank] = host_for(layout, rank, &self, rng);

        self.host_count = MAX(self.host_count, host + 1);
        (void)snprintf(self.host_names[host].string, sizeof(host_name), "node%d", host);
    }
    return self;
}

void add_servers(topology *self, int count)
{
    size_t members = (size_t)self->size + (size_t)count;
    topology old = *self;

    self->servers = count;
    self->hosts =
        memcpy(heap_take(members, sizeof(int)), old.hosts, (size_t)old.size * sizeof(int));
    self->host_names = memcpy(heap_take(members, sizeof(host_name)), old.host_names,
                              (size_t)old.size * sizeof(host_name));
    for (int i = 0; i < count; i++)
        self->hosts[self->size + i] = self->host_count + i;
    topology_free(&old);
}

int largest_host_of(const topology *topology)
{
    int *sizes = heap_take((size_t)topology->host_count, sizeof *sizes);
    int largest = 0;

    for (int rank = 0; rank < topology->size; rank++) {
        int size = ++sizes[topology->hosts[rank]];

        largest = MAX(largest, size);
    }
    heap_return(sizes);
    return largest;
}
