#include "cluster.h"

#include "check.h"

/* Far more than any job here takes. It turns ranks that never rest into a failure with a seed. */
enum {
    MAX_TURNS = 20 * 1000 * 1000
};

void cluster_open(cluster *self, topology topology, rng rng, conditions conditions, tuning tuning)
{
    *self = (cluster){
        .topology = topology,
        .rng = rng,
        .network = {.topology = &self->topology,
                    .conditions = conditions,
                    .event_queue = &self->event_queue,
                    .rng = &self->rng},
        .nodes = heap_take((size_t)topology_members(&topology), sizeof(node *)),
        .resumes = heap_take((size_t)topology_members(&topology), sizeof(int64_t)),
    };
    network_open(&self->network);
    for (int rank = 0; rank < topology_members(&topology); rank++)
        self->nodes[rank] = node_new(&self->network, rank, tuning);
}

void cluster_free(cluster *self)
{
    for (int rank = 0; rank < topology_members(&self->topology); rank++)
        node_free(self->nodes[rank]);
    network_free(&self->network);
    event_queue_free(&self->event_queue);
    topology_free(&self->topology);
    heap_return(self->nodes);
    heap_return(self->resumes);
}

static void give_turn(cluster *self, program program, int rank)
{
    if (program.before_turn != NULL)
        program.before_turn(program.state, rank);
    if (node_turn(self->nodes[rank])) {
        int pause = rng_magnitude(&self->rng, self->network.conditions.delay_bits);

        self->resumes[rank] = self->event_queue.now + 1 + pause;
        event_queue_wake(&self->event_queue, rank, self->resumes[rank]);
    }
    if (program.after_turn != NULL)
        program.after_turn(program.state, rank);
}

void cluster_run(cluster *self, program program)
{
    int64_t last_turn = self->turns + MAX_TURNS;
    int rank;

    for (rank = 0; rank < topology_members(&self->topology); rank++)
        event_queue_wake(&self->event_queue, rank, self->event_queue.now);
    while ((rank = event_queue_advance(&self->event_queue)) >= 0) {
        if (self->event_queue.now < self->resumes[rank])
            continue;
        require(self->turns++ < last_turn, "idle", "the ranks are still awake after %d turns",
                MAX_TURNS);
        give_turn(self, program, rank);
    }
}
