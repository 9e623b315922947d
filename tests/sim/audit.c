#include "audit.h"

#include <inttypes.h>
#include <stdio.h>

#include "check.h"

/* The library keeps one order among the operations of each of these, and none between them. */
typedef enum track {
    NORMAL,
    URGENT,
    ORDERED,
    TRACK_COUNT
} track;

enum {
    IDLE_WAKEUPS = 3
};

typedef struct label {
    char string[128];
} label;

static const unit *unit_of(const ticket *own)
{
    return &own->player->script.units[own->unit];
}

static label label_of(const ticket *own)
{
    const unit *unit = unit_of(own);
    const roundel_op *op = &unit->tensors[own->position].op;
    label out;

    (void)snprintf(out.string, sizeof out.string,
                   "rank %d's %s%s \"%s\" (unit %d.%d, set %d, priority %d)", own->rank,
                   op->ordered ? "ordered " : "", collective_traits_of(op->collective)->name,
                   unit->name, own->unit, own->position, unit->set, op->priority);
    return out;
}

void audit_start(void *started)
{
    const ticket *own = started;
    const unit *unit = unit_of(own);

    for (int member = 0; member < unit->members.count; member++) {
        int rank = unit->members.ranks[member];
        size_t needed = (size_t)(unit->absent[member] ? unit->join : own->unit);

        require(own->player->actors[rank].tickets[needed * MAX_GROUP].submitted, "start",
                "%s began before rank %d had submitted it or joined", label_of(own).string, rank);
    }
}

static bool is_due_to_ending(const player *self, roundel_status status)
{
    if (!self->ending_happened)
        return false;
    if (self->script.ending != EARLY_SHUTDOWN)
        return status == ROUNDEL_ERROR_PEER_LOST;
    /* An ordered operation that some rank never submits breaks the others' links. */
    return status == ROUNDEL_ERROR_SHUTDOWN ||
           (status == ROUNDEL_ERROR_PEER_LOST && self->script.uses_ordered_mode);
}

void audit_completion(ticket *own, roundel_status status, const char *message)
{
    roundel_status expected = unit_of(own)->expected;

    require(!own->completed, "once", "%s completed twice", label_of(own).string);
    if (is_due_to_ending(own->player, status))
        return;
    /* A response too must wait for every member, or a late one would never hear it. */
    audit_start(own);
    require(status == expected, "status", "%s ended with %d instead of %d. %s",
            label_of(own).string, (int)status, (int)expected, message);
}

static track track_of(const script *script, int index)
{
    const roundel_op *op = unit_op(&script->units[index / MAX_GROUP]);

    if (op->ordered)
        return ORDERED;
    return op->priority > 0 ? URGENT : NORMAL;
}

/* Replays the histories, and lets a rank pass an operation only when all that ran it have reached
 * it. That gets to the end exactly if one order contains them all. */
static void audit_order(const player *self, track track)
{
    int size = self->script.topology.size;
    int awaited[MAX_TENSORS] = {0};
    int passed[MAX_RANKS] = {0};
    int reached[MAX_RANKS] = {0};

    for (const actor *each = self->actors; each < self->actors + size; each++) {
        for (int i = 0; i < each->history_length; i++)
            awaited[each->history[i]]++;
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < size; rank++) {
            const actor *each = &self->actors[rank];

            if (passed[rank] == each->history_length)
                continue;

            int index = each->history[passed[rank]];
            if (reached[rank] == passed[rank]) {
                reached[rank]++;
                awaited[index]--;
                moved = true;
            } else if (awaited[index] == 0 || track_of(&self->script, index) != track) {
                passed[rank]++;
                moved = true;
            }
        }
    }
    for (int rank = 0; rank < size; rank++) {
        const actor *each = &self->actors[rank];

        require(passed[rank] == each->history_length, "order",
                "no one order fits all ranks, from %s on",
                label_of(&each->tickets[each->history[passed[rank]]]).string);
    }
}

static void audit_result(const ticket *own)
{
    require(!own->wrong, "result", "%s differs from the reference", label_of(own).string);
}

static void audit_completed(const ticket *own)
{
    require(own->completed, "once", "%s never completed", label_of(own).string);
}

static void audit_tickets(const player *self, void (*audit)(const ticket *own))
{
    for (const actor *each = self->actors; each < self->actors + self->script.topology.size;
         each++) {
        for (int i = 0; i < self->script.unit_count * MAX_GROUP; i++) {
            if (each->tickets[i].submitted)
                audit(&each->tickets[i]);
        }
    }
}

static void audit_silence(player *self)
{
    int64_t before = self->cluster.network.messages;

    for (int i = 0; i < IDLE_WAKEUPS; i++)
        player_play(self);
    require(self->cluster.network.messages == before, "idle",
            "the ranks sent %" PRId64 " messages with nothing to do",
            self->cluster.network.messages - before);
}

/* Causes come before their effects: a wrong order spoils results, and either may halt the job. */
void audit_rest(player *self)
{
    for (track track = 0; track < TRACK_COUNT; track++)
        audit_order(self, track);
    audit_tickets(self, audit_result);
    audit_tickets(self, audit_completed);
    audit_silence(self);
}

void audit_departure(const player *self)
{
    for (int rank = 0; rank < self->script.topology.size; rank++) {
        require(self->actors[rank].farewells == 1, "once", "rank %d's shutdown completed %d times",
                rank, self->actors[rank].farewells);
    }
}
