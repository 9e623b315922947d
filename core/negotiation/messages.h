/* What negotiation says. The ranks form a tree with the sequencer at its root.
 *
 * Upwards:
 *
 *   READY   id [key] claim...   These ranks have submitted the key. The sender numbers its keys,
 *                               and spells one out only when it gives a number a new meaning.
 *   JOIN    scope info          Every rank of the scope here and below has joined.
 *   PROBE   rank flag prefix    Tell this rank of a send to it, or no longer.
 *   CLOSE   status text         Please end the group, for this reason.
 *
 * Downwards, where an id is the receiver's own:
 *
 *   TAKE         id timing            Add it to the next batch.
 *   PLACEHOLDER  scope ops            Add a placeholder for these, since you have joined.
 *   RUN                               That batch is complete. Run it after the ones before.
 *   REJECT       id item status text  It has failed on every rank.
 *   JOINED       scope info           Everyone has joined.
 *   FOUND        pair name            This send lacks its receive.
 *   CLOSE        status text          No more batches will come.
 *
 * And for piggyback.h:
 *
 *   READY_WITH_INPUTS  inputs id ...    Upwards: a READY, with the input of every rank in it.
 *   INPUTS             id timing inputs Reduce these.
 *   OFFER              key ops inputs   All others have given these. An empty one is withdrawn.
 *   WAITED             microseconds     The timing that the last offer could not have.
 *
 * A claim is a run of ranks and the op group that they submitted; see op_group.h. */
#ifndef NEGOTIATION_MESSAGES_H
#define NEGOTIATION_MESSAGES_H

#include "control/protocol.h"
#include "scopes.h"

enum {
    MAX_ID = (1 << 24) - 1
};

typedef struct rejection {
    roundel_fault why;
    /* In a grouped submit, the operation at fault if that is not the first. Otherwise 0. */
    size_t item;
} rejection;

/* Starts a READY, with inputs unless those are empty. Add its claims, and call end_message(). */
size_t begin_ready(buffer *out, name *name, blob inputs);
/* Returns the id. `key->name` is NULL if the key was not spelled out, and has no final zero. */
uint32_t get_ready(reader *in, key *key);

/* An empty op group repeats the one before. */
void put_claim(buffer *out, rank_run ranks, blob ops);
rank_run get_claim(reader *in, int job_size, blob *ops);

/* For JOIN and JOINED. */
void put_join(buffer *out, message_type type, scope_id scope, join_info info);
scope_id get_join(reader *in, int job_size, join_info *info);

typedef struct probe_message {
    int rank;
    bool is_withdrawn;
    blob prefix;
} probe_message;

void put_probe(buffer *out, const probe_message *probe);
probe_message get_probe(reader *in, int job_size);

void put_found(buffer *out, const key *send);
/* Its name has no final zero. */
key get_found(reader *in, int job_size);

void put_placeholder(buffer *out, scope_id scope, blob ops);
scope_id get_placeholder(reader *in, blob *ops);

typedef struct ready_timing {
    /* The last rank to be ready is the receiver, or below it. */
    bool came_last;
    /* Since then. It is 0 unless a timeline is on. */
    uint32_t microseconds;
    /* With `came_last`, the microseconds for which the others waited for that rank. */
    uint64_t waited;
} ready_timing;

void put_take(buffer *out, uint32_t id, ready_timing timing);
/* Add the inputs, and then call end_message(). */
size_t begin_inputs(buffer *out, uint32_t id, ready_timing timing);
void put_waited(buffer *out, uint64_t microseconds);
/* What follows the id. */
ready_timing get_ready_timing(reader *in);
void put_run(buffer *out);
void put_reject(buffer *out, uint32_t id, const rejection *rejection);
/* What follows the id. */
void get_rejection(reader *in, rejection *out);

#endif
