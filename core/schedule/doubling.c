/* All-reduce in the fewest rounds, for small batches.
 *
 * Ranks start as blocks of one. In each round, RADIX neighbouring blocks exchange their values and
 * every rank reduces all of them, which makes one larger block. The last block may be short; its
 * ranks then take turns to serve the ranks of the others.
 *
 * With several hosts, each first reduces to its lowest rank, and only those ranks exchange. */
#include "algorithms.h"
#include "macros.h"

/* A power of two, so that blocks are subtrees. Three messages cost little more than one. */
enum {
    RADIX = 4
};

/* The ranks that exchange. */
typedef struct peer_group {
    const team *team;
    const reducer *reducer;
    int size;
    int index;
    /* The form of a value that stands for one of them. */
    form single;
} peer_group;

static int rank_in(const peer_group *peers, int index)
{
    const team *team = peers->team;

    return team->host_count > 1 ? team_rank_at(team, index, 0) : team->members[index];
}

static int rounds_for(int size)
{
    int rounds = 1;

    for (int reach = RADIX; reach < size; reach *= RADIX)
        rounds++;
    return rounds;
}

/* Merges this rank's block of `width` with its neighbours. `value` comes from the newest step. */
static source exchange(schedule *out, const peer_group *peers, int width, stripe chunks,
                       source value)
{
    int begin = peers->index / (width * RADIX) * (width * RADIX);
    int end = MIN(begin + width * RADIX, peers->size);
    int own = peers->index / width * width;
    int own_size = MIN(width, end - own);
    int offset = peers->index - own;
    bool last = end - begin == peers->size;

    if (end - begin == own_size && !last)
        return value;

    for (int block = begin; block < end; block += width) {
        for (int i = block + offset; block != own && i < MIN(block + width, end); i += own_size)
            schedule_target(out, rank_in(peers, i));
    }

    step merging = {.stripe = chunks, .result = FORM_PARTIAL, .overwrites_sent = last};
    source merged = last ? schedule_begin_result(out, merging, peers->reducer->last_hop)
                         : schedule_step(out, merging);
    for (int block = begin; block < end; block += width) {
        int size = MIN(width, end - block);
        form theirs = size == 1 ? peers->single : FORM_PARTIAL;

        schedule_source(
            out, block == own ? value : from_peer(rank_in(peers, block + offset % size), theirs));
    }
    return merged;
}

static source exchange_all(schedule *out, const peer_group *peers, stripe chunks, source value)
{
    int width = 1;

    do {
        value = exchange(out, peers, width, chunks, value);
        width *= RADIX;
    } while (width < peers->size);
    return value;
}

static void exchange_inputs(schedule *out, const workload *work, stripe chunks)
{
    const team *team = work->team;
    form sent = work->reducer->first_hop;
    peer_group all = {team, work->reducer, team->size, team->index, sent};
    source offer = schedule_step(out, (step){.stripe = chunks, .result = sent});

    schedule_source(out, from_input(FORM_RAW));
    schedule_end_result(
        out, exchange_all(out, &all, chunks, sent == FORM_RAW ? from_input(FORM_RAW) : offer));
}

static void lead_host(schedule *out, const workload *work, stripe chunks)
{
    const team *team = work->team;
    const reducer *reducer = work->reducer;
    int host = team->place.host;
    peer_group leaders = {team, reducer, team->host_count, host, reducer->host_hop};
    source own = schedule_convert(out, 0, chunks, from_input(FORM_RAW), reducer->first_hop);
    source value = schedule_step(out, (step){.stripe = chunks, .result = reducer->host_hop});

    schedule_source(out, own);
    for (int local = 1; local < team_host_size(team, host); local++)
        schedule_source(out, from_peer(team_rank_at(team, host, local), reducer->first_hop));
    value = exchange_all(out, &leaders, chunks, value);
    for (int local = 1; local < team_host_size(team, host); local++)
        schedule_target(out, team_rank_at(team, host, local));
    schedule_end_result(out, value);
}

void allreduce_by_doubling(schedule *out, const workload *work)
{
    const team *team = work->team;
    int rounds = rounds_for(team->size);
    bool sends_partials = rounds > 1 || team_has_two_tiers(team);
    stripe chunks = workload_chunks(
        work, work->elements, sends_partials ? FORM_PARTIAL : work->reducer->first_hop, rounds);
    int leader = team_rank_at(team, team->place.host, 0);

    if (!team_has_two_tiers(team)) {
        exchange_inputs(out, work, chunks);
    } else if (leader == team->rank) {
        lead_host(out, work, chunks);
    } else {
        schedule_send(out, 0, chunks, from_input(FORM_RAW), work->reducer->first_hop, leader);
        schedule_keep(out, 0, chunks, from_peer(leader, work->reducer->last_hop));
    }
}
