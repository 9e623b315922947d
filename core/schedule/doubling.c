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
typedef struct circle {
    const team *team;
    int size;
    int index;
    /* The form of a value that stands for one of them. */
    form single;
} circle;

static int rank_in(const circle *circle, int index)
{
    const team *team = circle->team;

    return team->host_count > 1 ? team_rank_at(team, index, 0) : team->ranks[index];
}

static int rounds_for(int size)
{
    int rounds = 1;

    for (int reach = RADIX; reach < size; reach *= RADIX)
        rounds++;
    return rounds;
}

/* Merges this rank's block of `width` with its neighbours. `value` comes from the newest step. */
static source exchange(schedule *out, const circle *circle, int width, stripe chunks, source value)
{
    int begin = circle->index / (width * RADIX) * (width * RADIX);
    int end = MIN(begin + width * RADIX, circle->size);
    int own = circle->index / width * width;
    int own_size = MIN(width, end - own);
    int offset = circle->index - own;
    bool last = end - begin == circle->size;

    if (end - begin == own_size && !last)
        return value;

    for (int block = begin; block < end; block += width) {
        for (int i = block + offset; block != own && i < MIN(block + width, end); i += own_size)
            schedule_target(out, rank_in(circle, i));
    }

    source merged = schedule_step(out, (step){.stripe = chunks,
                                              .result = last ? FORM_FINAL : FORM_PARTIAL,
                                              .to_output = last,
                                              .overwrites_sent = last});
    for (int block = begin; block < end; block += width) {
        int size = MIN(width, end - block);
        form theirs = size == 1 ? circle->single : FORM_PARTIAL;

        schedule_source(
            out, block == own ? value : from_peer(rank_in(circle, block + offset % size), theirs));
    }
    return merged;
}

static void exchange_all(schedule *out, const circle *circle, stripe chunks, source value)
{
    int width = 1;

    do {
        value = exchange(out, circle, width, chunks, value);
        width *= RADIX;
    } while (width < circle->size);
}

static void offer_input(schedule *out, stripe chunks)
{
    schedule_step(out, (step){.stripe = chunks, .result = FORM_RAW});
    schedule_source(out, from_input(FORM_RAW));
}

static void follow_leader(schedule *out, int leader, stripe chunks)
{
    offer_input(out, chunks);
    schedule_target(out, leader);
    schedule_step(out, (step){.stripe = chunks, .result = FORM_FINAL, .to_output = true});
    schedule_source(out, from_peer(leader, FORM_FINAL));
}

static void lead_host(schedule *out, const team *team, stripe chunks)
{
    int host = team->seat.host;
    circle leaders = {team, team->host_count, host, FORM_PARTIAL};
    source value = schedule_step(out, (step){.stripe = chunks, .result = FORM_PARTIAL});

    schedule_source(out, from_input(FORM_RAW));
    for (int local = 1; local < team_host_size(team, host); local++)
        schedule_source(out, from_peer(team_rank_at(team, host, local), FORM_RAW));
    exchange_all(out, &leaders, chunks, value);
    for (int local = 1; local < team_host_size(team, host); local++)
        schedule_target(out, team_rank_at(team, host, local));
}

void allreduce_by_doubling(schedule *out, const workload *work)
{
    const team *team = work->team;
    stripe chunks = workload_chunks(work, FORM_PARTIAL, rounds_for(team->size));

    if (team->host_count == 1 || team->largest_host == 1) {
        circle all = {team, team->size, team->seat.host + team->seat.local, FORM_RAW};

        offer_input(out, chunks);
        exchange_all(out, &all, chunks, from_input(FORM_RAW));
    } else if (team->seat.local == 0) {
        lead_host(out, team, chunks);
    } else {
        follow_leader(out, team_rank_at(team, team->seat.host, 0), chunks);
    }
}
