#include "heartbeat.h"

#include <stdlib.h>

#include "macros.h"

enum {
    /* More would only pile up. These will arrive if the neighbour wakes, and restart the exchange.
     */
    MAX_UNANSWERED_HEARTBEATS = 8
};

static const double suspicion_seconds = 5;

typedef struct peer_health {
    double silence;
    bool is_suspected;
    heartbeat latest;
} peer_health;

bool heartbeats_init(heartbeats *self, control *control, const options *options, double period)
{
    *self =
        (heartbeats){control, options, period,
                     .peers = calloc((size_t)control->neighbour_count + 1, sizeof(peer_health))};
    return self->peers != NULL;
}

void heartbeats_free(heartbeats *self)
{
    free(self->peers);
}

void heartbeats_receive(heartbeats *self, int index, reader *body)
{
    self->peers[index].latest = get_heartbeat(body);
}

static rank_label label_of(const heartbeats *self, const neighbour *peer)
{
    return topology_label(self->control->tree.topology, peer->rank);
}

static bool is_silent_for(const heartbeats *self, const peer_health *health, double seconds)
{
    return health->silence + self->period / 2 >= seconds;
}

static void count_silence(heartbeats *self, neighbour *peer, peer_health *health, double elapsed)
{
    double timeout = self->options->timeout;
    double onset = MIN(suspicion_seconds, timeout / 2);
    bool was_suspected = health->is_suspected;

    health->silence = peer->heard ? 0 : health->silence + elapsed;
    health->is_suspected = is_silent_for(self, health, onset);
    peer->heard = false;
    self->silences += health->is_suspected && !was_suspected;
    if (health->is_suspected && !was_suspected)
        log_line(self->options, LOG_WARNING,
                 "%s has been silent for %g s, and may be frozen or cut off; at %g s it counts as "
                 "dead (ROUNDEL_TIMEOUT)",
                 label_of(self, peer).string, onset, timeout);
    if (was_suspected && !health->is_suspected)
        log_line(self->options, LOG_WARNING, "%s answers again", label_of(self, peer).string);
}

void heartbeats_tick(heartbeats *self, double elapsed)
{
    for (int i = 0; i < self->control->neighbour_count; i++) {
        if (!self->control->neighbours[i].lost)
            count_silence(self, &self->control->neighbours[i], &self->peers[i], elapsed);
    }
}

heartbeat heartbeats_of_subtree(const heartbeats *self, heartbeat own)
{
    heartbeat all = own;

    for (int i = 0; i < self->control->child_count; i++) {
        const peer_health *child = &self->peers[i];
        bool is_fresh = child->silence <= 2 * self->period;

        all.longest_wait = MAX(all.longest_wait, child->latest.longest_wait);
        all.quiet_for = MIN(all.quiet_for, child->latest.quiet_for);
        all.stuck_for = MIN(all.stuck_for, is_fresh ? child->latest.stuck_for : 0);
    }
    return all;
}

bool heartbeats_are_unanswered(const heartbeats *self, int index)
{
    return self->peers[index].silence >= MAX_UNANSWERED_HEARTBEATS * self->period;
}

double heartbeats_send(heartbeats *self, heartbeat subtree)
{
    const control *control = self->control;
    heartbeat downwards = {.quiet_for = subtree.quiet_for};

    if (control_parent(control) != NULL)
        downwards.quiet_for =
            MIN(subtree.quiet_for, self->peers[control->child_count].latest.quiet_for);
    for (int i = 0; i < control->neighbour_count; i++) {
        if (!heartbeats_are_unanswered(self, i))
            put_heartbeat_message(&control->neighbours[i].outgoing,
                                  i < control->child_count ? downwards : subtree);
    }
    return downwards.quiet_for;
}

neighbour *heartbeats_find_frozen(const heartbeats *self, roundel_fault *why)
{
    for (int i = 0; i < self->control->neighbour_count; i++) {
        neighbour *peer = &self->control->neighbours[i];

        if (!peer->lost && is_silent_for(self, &self->peers[i], self->options->timeout)) {
            fault_set(
                why, ROUNDEL_ERROR_TIMEOUT,
                "lost %s: it is frozen or cut off, and has been silent for %g s (ROUNDEL_TIMEOUT)",
                label_of(self, peer).string, self->options->timeout);
            return peer;
        }
    }
    return NULL;
}
