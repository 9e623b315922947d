/* Over a network, or among many ranks, a tiny all-reduce would spend more hops on its data than on
 * being negotiated. So its inputs ride on the negotiation: up with READY, and all of them down in
 * place of TAKE. Each rank then reduces them itself. If any rank gives none, the operation runs as
 * usual.
 *
 * The last of the sequencer's children need not wait for that answer. The sequencer OFFERs it the
 * others' inputs beforehand, and if it announces the same operation, both take the offer for the
 * answer. Otherwise the offer is withdrawn before the real one. Two hosts so take a single hop.
 *
 * A rank piggybacks only an operation of all ranks that is its only one, so there is never more
 * than one such announcement or offer under way between two neighbours. */
#ifndef NEGOTIATION_PIGGYBACK_H
#define NEGOTIATION_PIGGYBACK_H

#include "messages.h"

enum {
    MAX_PIGGYBACK_RANKS = 128
};

/* The largest input in a job of that size, which may be 0. */
size_t piggyback_limit(int job_size);

/* How many inputs a rank passes on for one operation, and how many of those to other hosts. Each
 * neighbour needs those of the ranks that are not on its own side. */
typedef struct passed_inputs {
    int all;
    int to_network;
} passed_inputs;

passed_inputs piggyback_count_passed(const tree *tree);

/* Inputs are a run of these, in any order. */
void put_input(buffer *out, int rank, blob bytes);
/* False unless there is one of that length for every rank. */
bool get_inputs(blob inputs, size_t length, int job_size, const char *by_rank[]);

void put_offer(buffer *out, const key *key, blob ops, blob inputs);
void put_withdrawal(buffer *out);

/* A child's side of offers. All zeros is empty. */
typedef struct offers {
    /* Each is empty, or has a key, an op group and inputs. */
    buffer received;
    buffer announced;
    uint32_t announced_id;
    /* The INPUTS message that the two amount to. */
    buffer answer;
} offers;

void offers_free(offers *self);

void offers_note_announcement(offers *self, const name *name, blob ops, blob inputs);
/* For every message from the parent but OFFER. It does not consume the body. */
void offers_note_response(offers *self, int type, reader body);
void offers_receive(offers *self, reader *body);

/* If the offer is for what was announced, it uses both up, and gives the body of that message. */
bool offers_take_answer(offers *self, reader *out);

static inline bool offers_are_out_of_memory(const offers *self)
{
    return self->received.failed || self->announced.failed || self->answer.failed;
}

#endif
