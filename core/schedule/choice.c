#include "algorithms.h"
#include "macros.h"

enum {
    /* Doubling sends the whole batch to each neighbour, and saves a hop. This is about what a hop
     * is worth in extra bytes. */
    HOP_BYTES = 64 * 1024,
    DOUBLING_NEIGHBOURS = 3,
    /* Two ranks move the same bytes either way. Across a network, parts win once there are chunks
     * enough to fill their pipeline. */
    PAIR_BYTES = 2 << 20,
    /* Elements that have to be widened cost more to add than to move, and parts share that out. */
    WIDENING_BYTES = 128 << 10,
    /* Past this, one rank adds for longer than it takes to give every rank a second turn. */
    LEADER_BYTES = 128 << 10,
    /* A chain sends each byte once from each host, but takes a hop for each host to fill. */
    LONGEST_CHAIN = 16
};

/* Doubling waits for each chunk before it sends the next, so it has to fit in one. */
static bool is_ruled_by_latency(const workload *work, int64_t bytes)
{
    int neighbours = MIN(work->team->host_count - 1, DOUBLING_NEIGHBOURS);

    if (neighbours == 0 || work->hop_bytes <= HOP_BYTES)
        return false;
    /* Between two hosts it sends no more than parts do. */
    if (neighbours == 1)
        return bytes <= (int64_t)work->tick_bytes;
    return bytes <= (int64_t)work->tick_bytes / 4 && bytes * neighbours / 2 <= work->hop_bytes;
}

algorithm algorithm_for(const workload *work, int64_t bytes, int destination, bool widens)
{
    const team *team = work->team;

    if (is_ruled_by_latency(work, bytes))
        return ALGORITHM_LATENCY;
    if (widens && bytes >= WIDENING_BYTES)
        return ALGORITHM_BANDWIDTH;
    if (team->size == 2 && destination == EVERY_RANK &&
        (team->host_count == 1 || bytes <= PAIR_BYTES))
        return ALGORITHM_LATENCY;

    int neighbours = MIN(team->size - 1, DOUBLING_NEIGHBOURS);

    return bytes * neighbours * neighbours <= HOP_BYTES ? ALGORITHM_LATENCY : ALGORITHM_BANDWIDTH;
}

bool leader_is_quicker(const workload *work, int64_t bytes, int destination)
{
    const team *team = work->team;

    return team->host_count == 1 && destination == EVERY_RANK &&
           team->size > DOUBLING_NEIGHBOURS + 1 && bytes <= LEADER_BYTES;
}

int broadcast_fan_out(const workload *work, int64_t bytes, algorithm algorithm)
{
    const team *team = work->team;

    if (algorithm == ALGORITHM_AUTO)
        algorithm = algorithm_for(work, bytes, EVERY_RANK, false);
    if (algorithm == ALGORITHM_LATENCY)
        return DOUBLING_NEIGHBOURS + 1;
    return algorithm == ALGORITHM_RING || team->host_count <= LONGEST_CHAIN ? 1 : 2;
}
