#include "moves.h"

#include <string.h>

#include "transfer/swap.h"

/* Returns the bytes that they come to, or -1. */
static int64_t add_pieces(view *view, int64_t start, const piece *pieces, size_t width)
{
    int64_t bytes = 0;

    for (size_t i = 0; i < width; i++) {
        if (!view_add(view, start + bytes, pieces[i].data, pieces[i].bytes))
            return -1;
        bytes += pieces[i].bytes;
    }
    return bytes;
}

static bool schedule_gather(batch *self, pass *out, const piece *own, const piece *table,
                            size_t width)
{
    const team *team = self->team;
    int slots = team->largest_host * team->host_count;
    int64_t *bounds = batch_allocate(self, slots + 1, sizeof *bounds);

    for (int slot = 0; bounds != NULL && slot < slots; slot++) {
        int host = slot % team->host_count;
        int local = slot / team->host_count;
        int index = local < team_host_size(team, host) ? team_index_at(team, host, local) : -1;
        int64_t bytes = index < 0 ? 0
                                  : add_pieces(&out->output, bounds[slot],
                                               table + (size_t)index * width, width);

        if (bytes < 0 ||
            (index == team->index && add_pieces(&out->input, bounds[slot], own, width) < 0))
            return false;
        bounds[slot + 1] = bounds[slot] + bytes;
    }
    if (bounds == NULL)
        return false;

    workload work = workload_of(self, out, bounds[slots]);
    out->output_is_cold = batch_output_is_cold(self, bounds[slots]);
    reducer_init_for_bytes(&out->reducer);
    gather_by_rails(&out->schedule, &work, bounds);
    return true;
}

bool move_gather(batch *self, pass *out, const piece *own, const piece *table, size_t width)
{
    if (self->hooks.move == NULL)
        return schedule_gather(self, out, own, table, width);

    piece *lasting = batch_allocate(self, (int64_t)width, sizeof *own);
    return lasting != NULL &&
           self->hooks.move(self, ROUNDEL_ALLGATHER, memcpy(lasting, own, width * sizeof *own),
                            table, width);
}

static piece *cut_evenly(batch *self, void *all, size_t bytes)
{
    piece *table = pieces_new(self, 1);

    for (int i = 0; table != NULL && i < self->team->size; i++)
        table[i] = (piece){(char *)all + (size_t)i * bytes, (int64_t)bytes};
    return table;
}

bool move_gather_evenly(batch *self, pass *out, void *all, size_t bytes)
{
    const piece *table = cut_evenly(self, all, bytes);

    return table != NULL && schedule_gather(self, out, &table[self->team->index], table, 1);
}

static bool schedule_exchange(batch *self, pass *out, const piece *outgoing, const piece *incoming,
                              size_t width)
{
    int members = self->team->size;
    span *sent = batch_allocate(self, members, 2 * sizeof *sent);
    int64_t start = 0;

    if (sent == NULL)
        return false;

    span *received = sent + members;
    for (int i = 0; i < members; i++) {
        sent[i] =
            (span){start, add_pieces(&out->input, start, outgoing + (size_t)i * width, width)};
        received[i] =
            (span){start, add_pieces(&out->output, start, incoming + (size_t)i * width, width)};
        if (sent[i].count < 0 || received[i].count < 0)
            return false;
        start += MAX(sent[i].count, received[i].count);
    }

    workload work = workload_of(self, out, start);
    out->output_is_cold = batch_output_is_cold(self, start);
    reducer_init_for_bytes(&out->reducer);
    exchange_directly(&out->schedule, &work, sent, received);
    return true;
}

bool move_exchange(batch *self, pass *out, const piece *outgoing, const piece *incoming,
                   size_t width)
{
    return self->hooks.move != NULL
               ? self->hooks.move(self, ROUNDEL_ALLTOALL, outgoing, incoming, width)
               : schedule_exchange(self, out, outgoing, incoming, width);
}

bool move_exchange_evenly(batch *self, pass *out, void *outgoing, void *incoming, size_t bytes)
{
    const piece *sent = cut_evenly(self, outgoing, bytes);
    const piece *received = cut_evenly(self, incoming, bytes);

    return sent != NULL && received != NULL && schedule_exchange(self, out, sent, received, 1);
}

static void reduce_with(batch *self, pass *out, const op_params *params, int64_t bytes,
                        algorithm chosen, int destination)
{
    workload work = workload_of(self, out, bytes / op_params_unit(params));

    if (bytes == 0)
        return;
    reducer_init(&out->reducer, self->kernels, params, self->team);
    if (chosen == ALGORITHM_AUTO && self->is_oversubscribed &&
        leader_is_quicker(&work, bytes, destination)) {
        allreduce_on_leader(&out->schedule, &work);
        return;
    }
    if (chosen == ALGORITHM_AUTO)
        chosen = algorithm_for(&work, bytes, destination, out->reducer.math->widen != NULL);

    if (chosen == ALGORITHM_LATENCY && self->team->size == 2 && self->stays_in_shared_memory)
        work.tick_bytes = MIN(work.tick_bytes, SWAP_CHUNK_BYTES);
    if (chosen == ALGORITHM_LATENCY)
        allreduce_by_doubling(&out->schedule, &work);
    else if (chosen == ALGORITHM_RING)
        allreduce_by_ring(&out->schedule, &work);
    else
        reduce_by_parts(&out->schedule, &work, destination);
}

void move_reduce(batch *self, pass *out, const op_params *params, int64_t bytes, int destination)
{
    reduce_with(self, out, params, bytes, self->algorithm, destination);
}

bool move_combine(batch *self, pass *out, void *data, int64_t count, roundel_dtype dtype,
                  roundel_reduction reduction)
{
    op_params plain = {.dtype = dtype, .reduction = reduction, .prescale = 1, .postscale = 1};
    int64_t bytes = count * (int64_t)dtype_bytes(dtype);

    reduce_with(self, out, &plain, bytes, ALGORITHM_AUTO, EVERY_RANK);
    return view_add(&out->input, 0, data, bytes) && view_add(&out->output, 0, data, bytes);
}
