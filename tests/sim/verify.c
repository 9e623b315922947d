#include "verify.h"

#include <inttypes.h>
#include <stdio.h>

#include "check.h"

/* The library keeps one order among the operations of each of these, and none between them. */
typedef enum track {
    NORMAL,
    URGENT,
    ORDERED,
    /* Each sender and receiver have one, from here on. */
    FIRST_PAIR
} track;

enum {
    IDLE_WAKEUPS = 3
};

typedef struct label {
    char string[128];
} label;

static const submission *submission_of(const op_record *own)
{
    return &own->runner->job_plan.submissions[own->submission];
}

static label label_of(const op_record *own)
{
    const submission *submission = submission_of(own);
    const roundel_op *op = &submission->tensors[own->position].op;
    label out;

    (void)snprintf(out.string, sizeof out.string,
                   "rank %d's %s%s \"%s\" (submission %d.%d, set %d, priority %d)", own->rank,
                   op->ordered ? "ordered " : "", collective_traits_of(op->collective)->name,
                   submission->name, own->submission, own->position, submission->set, op->priority);
    return out;
}

void verify_start(void *started)
{
    const op_record *own = started;
    const submission *submission = submission_of(own);

    for (int member = 0; member < submission->members.count; member++) {
        int rank = submission->members.ranks[member];
        size_t needed = (size_t)(submission->absent[member] ? submission->join : own->submission);

        require(own->runner->ranks[rank].records[needed * MAX_GROUP].submitted, "start",
                "%s began before rank %d had submitted it or joined", label_of(own).string, rank);
    }
}

static bool is_due_to_ending(const runner *self, roundel_status status)
{
    if (!self->ending_happened)
        return false;
    if (self->job_plan.ending != EARLY_SHUTDOWN)
        return status == ROUNDEL_ERROR_PEER_LOST;
    /* An ordered operation that some rank never submits breaks the others' links. */
    return status == ROUNDEL_ERROR_SHUTDOWN ||
           (status == ROUNDEL_ERROR_PEER_LOST && self->job_plan.uses_ordered_mode);
}

void verify_completion(op_record *own, roundel_status status, const char *message)
{
    roundel_status expected = submission_of(own)->expected;

    require(!own->completed, "once", "%s completed twice", label_of(own).string);
    if (is_due_to_ending(own->runner, status))
        return;
    /* A response too must wait for every member, or a late one would never hear it. */
    verify_start(own);
    require(status == expected, "status", "%s ended with %d instead of %d. %s",
            label_of(own).string, (int)status, (int)expected, message);
}

static track track_of(const job_plan *job_plan, int index)
{
    const submission *submission = &job_plan->submissions[index / MAX_GROUP];
    const roundel_op *op = submission_op(submission);

    if (op->ordered)
        return ORDERED;
    if (op->priority > 0)
        return URGENT;
    if (op->collective != ROUNDEL_SEND)
        return NORMAL;

    const int *pair = submission->members.ranks;
    return FIRST_PAIR + op->root * MAX_RANKS + pair[0] + pair[1] - op->root;
}

/* Replays the histories, and lets a rank pass an operation only when all that ran it have reached
 * it. That gets to the end exactly if one order contains them all. */
static void verify_order(const runner *self, track track)
{
    int size = self->job_plan.topology.size;
    int awaited[MAX_TENSORS] = {0};
    int passed[MAX_RANKS] = {0};
    int reached[MAX_RANKS] = {0};

    for (const rank_state *each = self->ranks; each < self->ranks + size; each++) {
        for (int i = 0; i < each->history_length; i++)
            awaited[each->history[i]]++;
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < size; rank++) {
            const rank_state *each = &self->ranks[rank];

            if (passed[rank] == each->history_length)
                continue;

            int index = each->history[passed[rank]];
            if (reached[rank] == passed[rank]) {
                reached[rank]++;
                awaited[index]--;
                moved = true;
            } else if (awaited[index] == 0 || track_of(&self->job_plan, index) != track) {
                passed[rank]++;
                moved = true;
            }
        }
    }
    for (int rank = 0; rank < size; rank++) {
        const rank_state *each = &self->ranks[rank];

        require(passed[rank] == each->history_length, "order",
                "no one order fits all ranks, from %s on",
                label_of(&each->records[each->history[passed[rank]]]).string);
    }
}

static void verify_result(const op_record *own)
{
    require(!own->wrong, "result", "%s differs from the reference", label_of(own).string);
}

static void verify_completed(const op_record *own)
{
    require(own->completed, "once", "%s never completed", label_of(own).string);
}

static void verify_records(const runner *self, void (*verify)(const op_record *own))
{
    for (const rank_state *each = self->ranks; each < self->ranks + self->job_plan.topology.size;
         each++) {
        for (int i = 0; i < self->job_plan.submission_count * MAX_GROUP; i++) {
            if (each->records[i].submitted)
                verify(&each->records[i]);
        }
    }
}

static void verify_silence(runner *self)
{
    int64_t before = self->cluster.network.messages;

    for (int i = 0; i < IDLE_WAKEUPS; i++)
        runner_run(self);
    require(self->cluster.network.messages == before, "idle",
            "the ranks sent %" PRId64 " messages with nothing to do",
            self->cluster.network.messages - before);
}

/* Causes come before their effects: a wrong order spoils results, and either may halt the job. */
void verify_rest(runner *self)
{
    for (track track = 0; track < FIRST_PAIR; track++)
        verify_order(self, track);
    for (int i = 0; i < self->job_plan.submission_count; i++) {
        if (track_of(&self->job_plan, i * MAX_GROUP) >= FIRST_PAIR)
            verify_order(self, track_of(&self->job_plan, i * MAX_GROUP));
    }
    verify_records(self, verify_result);
    verify_records(self, verify_completed);
    verify_silence(self);
}

void verify_shutdown(const runner *self)
{
    for (int rank = 0; rank < self->job_plan.topology.size; rank++) {
        require(node_has_shut_down(self->cluster.nodes[rank]), "once",
                "rank %d's shutdown never completed", rank);
    }
}
