/* What negotiation says. The ranks form a tree with the sequencer at its root.
 *
 * Upwards:
 *
 *   READY   id [key] claim...   These ranks have submitted the key. The sender numbers its keys,
 *                               and spells one out only when it gives a number a new meaning.
 *   CLOSE   status text         Please end the group, for this reason.
 *
 * Downwards, where an id is the receiver's own:
 *
 *   TAKE    id                  Add it to the next batch.
 *   RUN     algorithm           That batch is complete. Run it after the ones before.
 *   REJECT  id status text      It has failed on every rank.
 *   CLOSE   status text         No more batches will come.
 *
 * A claim is a run of ranks and the signature that they gave. */
#ifndef NEGOTIATION_MESSAGES_H
#define NEGOTIATION_MESSAGES_H

#include "model/request.h"
#include "model/roster.h"
#include "names.h"
#include "wire.h"

typedef enum message_type {
    MESSAGE_READY = 1,
    MESSAGE_TAKE,
    MESSAGE_RUN,
    MESSAGE_REJECT,
    MESSAGE_CLOSE
} message_type;

enum {
    MAX_ID = (1 << 24) - 1,
    MAX_SIGNATURE_BYTES = 1024
};

/* Starts a READY. Add its claims, and then call end_message(). */
size_t begin_ready(buffer *out, name *name);
/* Returns the id. `key->name` is NULL if the key was not spelled out, and does not end in a zero.
 */
uint32_t get_ready(reader *in, key *key);

/* An empty signature repeats the one before. */
void put_claim(buffer *out, rank_run ranks, blob signature);
rank_run get_claim(reader *in, int job_size, blob *signature);

void put_take(buffer *out, uint32_t id);
void put_run(buffer *out, algorithm algorithm);
void put_reject(buffer *out, uint32_t id, const roundel_fault *why);
void put_close(buffer *out, const roundel_fault *why);
void get_fault(reader *in, roundel_fault *why);

/* Equal signatures have equal bytes, so most of negotiation never decodes one. */
void put_signature(buffer *out, const signature *signature);
/* False if it is malformed. The result's shape points into `shape`. */
bool decode_signature(blob bytes, signature *out, int64_t shape[ROUNDEL_MAX_DIMENSIONS]);

#endif
