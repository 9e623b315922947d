/* All-gather, in which each byte enters each host once.
 *
 * The first ranks of all hosts form a rail, the second ranks another, and so on; on a smaller host,
 * a rank serves several rails. Along every rail, blocks of hosts swap all that they have,
 * HOST_RADIX at a time, until each host has the whole rail. Then each rank shares its rails with
 * its host. A round starts when the largest message of the one before has had its ticks. */
#include "algorithms.h"
#include "macros.h"

typedef enum heading {
    OUTWARDS,
    INWARDS
} heading;

typedef struct rails {
    schedule *out;
    const workload *work;
    const team *team;
    const int64_t *bounds;
    int lag;
} rails;

static int server(const team *team, int host, int rail)
{
    return team_rank_at(team, host, rail % team_host_size(team, host));
}

/* What `width` hosts from `host` on have on a rail. */
static stripe block_stripe(const rails *self, int rail, int host, int width)
{
    int hosts = self->team->host_count;
    span whole =
        span_between(self->bounds, rail * hosts + host, rail * hosts + MIN(host + width, hosts));

    return workload_chunks(self->work, whole, FORM_FINAL, self->team->largest_host);
}

static void begin_sending(const rails *self, stripe chunks)
{
    schedule_step(self->out, (step){.lag = self->lag, .stripe = chunks, .result = FORM_FINAL});
    schedule_source(self->out, from_output());
}

/* The hosts of a short last block take turns to serve the hosts of the others. */
static void swap_blocks(const rails *self, int rail, int width, heading way)
{
    const team *team = self->team;
    int begin = team->place.host / (width * HOST_RADIX) * (width * HOST_RADIX);
    int end = MIN(begin + width * HOST_RADIX, team->host_count);
    int own = team->place.host / width * width;
    int offset = team->place.host - own;

    if (way == OUTWARDS)
        begin_sending(self, block_stripe(self, rail, own, width));
    for (int block = begin; block < end; block += width) {
        int size = MIN(width, end - block);

        if (block == own)
            continue;
        if (way == INWARDS)
            schedule_keep(self->out, self->lag, block_stripe(self, rail, block, width),
                          from_peer(server(team, block + offset % size, rail), FORM_FINAL));
        for (int i = offset; way == OUTWARDS && i < size; i += MIN(width, end - own))
            schedule_target(self->out, server(team, block + i, rail));
    }
}

static int ticks_of_round(const rails *self, int width)
{
    int64_t longest = 0;

    for (int rail = 0; rail < self->team->largest_host; rail++) {
        for (int block = 0; block < self->team->host_count; block += width) {
            stripe chunks = block_stripe(self, rail, block, width);
            int64_t ticks = stripe_chunks(&chunks);

            longest = MAX(longest, ticks);
        }
    }
    return (int)longest;
}

/* On one host, the step that copies the input to the output also sends it. */
static void share_within_host(const rails *self)
{
    const team *team = self->team;
    int host = team->place.host;
    int locals = team_host_size(team, host);

    for (int rail = team->place.local; rail < team->largest_host; rail += locals) {
        if (team->host_count > 1)
            begin_sending(self, block_stripe(self, rail, 0, team->host_count));
        for (int local = 0; local < locals; local++) {
            if (local != team->place.local)
                schedule_target(self->out, team_rank_at(team, host, local));
        }
    }
    for (int rail = 0; rail < team->largest_host; rail++) {
        if (server(team, host, rail) != team->rank)
            schedule_keep(self->out, self->lag + 1, block_stripe(self, rail, 0, team->host_count),
                          from_peer(server(team, host, rail), FORM_FINAL));
    }
}

void gather_by_rails(schedule *out, const workload *work, const int64_t *bounds)
{
    const team *team = work->team;
    int locals = team_host_size(team, team->place.host);
    rails self = {out, work, team, bounds, 0};

    schedule_keep(out, 0, block_stripe(&self, team->place.local, team->place.host, 1),
                  from_input(FORM_FINAL));
    for (int width = 1; width < team->host_count; width *= HOST_RADIX) {
        for (heading way = OUTWARDS; way <= INWARDS; way++) {
            for (int rail = team->place.local; rail < team->largest_host; rail += locals)
                swap_blocks(&self, rail, width, way);
        }
        self.lag += ticks_of_round(&self, width);
    }
    share_within_host(&self);
}
