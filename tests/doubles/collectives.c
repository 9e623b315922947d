/* Runs a launch when its stream gets there. Every rank sends each other rank what that one needs,
 * and results are written only once everything has come. */
#include <stdlib.h>
#include <string.h>

#include "communicator.h"

static size_t part_bytes(const call *self)
{
    return self->signature.count * element_bytes(self->signature.dtype);
}

static char *buffer(const launch *work, const call *self, const char *pointer, size_t bytes)
{
    if (bytes == 0)
        return NULL;
    return reach(pointer, bytes, work->comm->device, call_name(self->signature.kind));
}

/* This rank's part for another, or for itself. NULL if there is none. */
static const char *part_for(const launch *work, const call *self, int rank)
{
    const signature *what = &self->signature;
    const char *input = buffer(work, self, self->input, self->input_bytes);

    if (input == NULL || (what->kind == REDUCE && rank != what->root))
        return NULL;
    return what->kind == REDUCE_SCATTER ? input + (size_t)rank * part_bytes(self) : input;
}

static bool concerns(const launch *work, const call *self, int rank)
{
    return rank != work->comm->rank && (self->signature.kind < SEND || self->peer == rank);
}

static transfer plan(const launch *work, const call *self, int rank)
{
    const signature *what = &self->signature;
    transfer made = {.rank = rank, .outgoing = part_for(work, self, rank)};
    bool upward = (what->kind == SEND) == (rank > work->comm->rank);

    made.ours = (header){*what, work->turns[rank]};
    if (what->kind >= SEND)
        made.channel = upward ? CHANNEL_UPWARD : CHANNEL_DOWNWARD;
    if (made.outgoing != NULL)
        made.outgoing_bytes = part_bytes(self);
    if (self->output_bytes > 0 && (what->kind != BROADCAST || rank == what->root)) {
        made.incoming_bytes = part_bytes(self);
        made.incoming = zeroed(made.incoming_bytes);
    }
    return made;
}

static bool is_to_itself(const launch *work, const call *self, call_kind kind)
{
    return self->signature.kind == kind && self->peer == work->comm->rank;
}

static void poison_output(const launch *work, const call *self)
{
    bool in_place = self->input_bytes > 0 && self->input < self->output + self->output_bytes &&
                    self->output < self->input + self->input_bytes;

    if (self->output_bytes > 0 && !in_place && !is_to_itself(work, self, RECEIVE))
        memset(buffer(work, self, self->output, self->output_bytes), POISON, self->output_bytes);
}

/* `parts` has what each rank gave this one. */
static void write_output(const launch *work, const call *self, const char *const *parts)
{
    const signature *what = &self->signature;
    char *output = buffer(work, self, self->output, self->output_bytes);
    size_t bytes = part_bytes(self);

    if (output == NULL || is_to_itself(work, self, RECEIVE))
        return;
    if (what->kind == ALL_GATHER) {
        for (int rank = 0; rank < work->comm->size; rank++)
            memmove(output + (size_t)rank * bytes, parts[rank], bytes);
    } else if (what->kind == BROADCAST || what->kind == RECEIVE) {
        memmove(output, parts[what->kind == RECEIVE ? self->peer : what->root], bytes);
    } else {
        reduce(what, output, parts, work->comm->size);
    }
}

static void write_outputs(const launch *work, const transfer *next)
{
    const char **parts = zeroed((size_t)work->comm->size * sizeof(char *));

    for (const call *each = work->calls; each < work->calls + work->count; each++) {
        for (int rank = 0; rank < work->comm->size; rank++)
            parts[rank] = concerns(work, each, rank) ? (next++)->incoming : NULL;
        parts[work->comm->rank] = part_for(work, each, work->comm->rank);
        write_output(work, each, parts);
    }
    free(parts);
}

static const call *next_to_itself(const launch *work, int *position, call_kind kind)
{
    while (*position < work->count) {
        const call *each = &work->calls[(*position)++];

        if (is_to_itself(work, each, kind))
            return each;
    }
    return NULL;
}

static void pass_to_itself(const launch *work)
{
    for (int sends = 0, receives = 0;;) {
        const call *from = next_to_itself(work, &sends, SEND);
        const call *to = next_to_itself(work, &receives, RECEIVE);

        if (from == NULL && to == NULL)
            return;
        REQUIRE(from != NULL && to != NULL,
                "a rank's sends to itself and receives from itself do not pair up in their group");
        check_match(work, from->peer, &(header){.signature = from->signature},
                    &(header){.signature = to->signature});
        if (to->output_bytes > 0)
            memmove(buffer(work, to, to->output, to->output_bytes),
                    buffer(work, from, from->input, from->input_bytes), to->output_bytes);
    }
}

static void run_calls(const launch *work)
{
    transfer *transfers = zeroed((size_t)work->count * (size_t)work->comm->size * sizeof(transfer));
    int count = 0;

    for (const call *each = work->calls; each < work->calls + work->count; each++) {
        poison_output(work, each);
        for (int rank = 0; rank < work->comm->size; rank++) {
            if (concerns(work, each, rank))
                transfers[count++] = plan(work, each, rank);
        }
    }
    if (exchange(work, transfers, count)) {
        pass_to_itself(work);
        write_outputs(work, transfers);
    }
    for (int i = 0; i < count; i++)
        free(transfers[i].incoming);
    free(transfers);
}

void run_launch(void *work)
{
    launch *self = work;

    run_calls(self);
    free(self->calls);
    free(self->turns);
}
