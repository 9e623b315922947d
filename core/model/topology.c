#include "topology.h"

#include <stdlib.h>

enum {
    MAX_RUNS_SHOWN = 8
};

void topology_free(topology *self)
{
    free(self->hosts);
    free(self->host_names);
    *self = (topology){0};
}

rank_label topology_label(const topology *self, int rank)
{
    rank_label label;
    text out = TEXT_IN(label.string);

    if (self != NULL && topology_is_server(self, rank))
        text_add(&out, "server %d", rank - self->size);
    else
        text_add(&out, "rank %d", rank);
    if (self != NULL && self->hosts != NULL && rank >= 0 && rank < topology_members(self))
        text_add(&out, " (%s)", self->host_names[self->hosts[rank]].string);
    return label;
}

void topology_describe_ranks(const topology *self, text *out, const rank_run *runs, size_t count)
{
    size_t next = 0;
    int hidden = 0;

    if (count == 1 && runs[0].count == 1) {
        text_add(out, "%s", topology_label(self, runs[0].first).string);
        return;
    }
    for (int shown = 0; shown < MAX_RUNS_SHOWN && next < count; shown++) {
        int first = runs[next].first;
        int end = first;

        while (next < count && runs[next].first == end)
            end += runs[next++].count;
        text_add(out, "%s%d", shown == 0 ? "ranks " : ", ", first);
        if (end - first > 1)
            text_add(out, "-%d", end - 1);
    }
    for (; next < count; next++)
        hidden += runs[next].count;
    if (hidden > 0)
        text_add(out, " and %d more", hidden);
}
