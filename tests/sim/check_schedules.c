/* Usage: check_schedules FEWEST MOST [DRAWS]
 *
 * Runs every algorithm symbolically, in every layout, for each number of ranks in a range. Each
 * draw takes other sizes, roots and options. Prints how many trials each algorithm passed. */
#include <stdio.h>

#include "check.h"
#include "layout.h"
#include "parse.h"
#include "proof.h"

enum {
    /* Schedules cut on multiples of 16 elements, so one term can stand for that many. */
    COARSE_GRAIN = 16,
    MAX_CHUNKS = 4
};

#define METHOD_NAME(constant, name) [constant] = (name),
static const char *const method_names[] = {METHOD_MAP(METHOD_NAME)};

/* Even draws are large enough to give every rank a part of several chunks. Odd ones are small and
 * ragged, and leave parts empty. */
static trial draw_trial(const topology *topology, method method, int draw, rng *rng)
{
    trial self = {
        .topology = topology, .method = method, .grain = draw % 2 == 0 ? COARSE_GRAIN : 1};

    /* Any chunk holds an element for each rank of a host. */
    self.chunk_grains = topology->size + rng_below(rng, topology->size + 64);
    if (draw % 2 == 0)
        self.grains = self.chunk_grains + rng_below(rng, (MAX_CHUNKS - 1) * self.chunk_grains);
    else
        self.grains = 1 + rng_magnitude(rng, 8);
    self.compressed = one_in(rng, 2);
    self.in_place = one_in(rng, 2);
    self.root = rng_below(rng, topology->size);
    self.fan_out = 1 << rng_below(rng, 3);
    return self;
}

static void check_job(int size, layout layout, int draw, int passed[METHOD_COUNT])
{
    rng rng = {((uint64_t)draw * ROUNDEL_MAX_RANKS + (uint64_t)size) * LAYOUT_COUNT + layout};
    topology topology = lay_out(layout, size, &rng);

    for (method method = 0; method < METHOD_COUNT; method++) {
        trial trial = draw_trial(&topology, method, draw, &rng);

        check_context("%s, %d ranks %s, draw %d", method_names[method], size, layout_names[layout],
                      draw + 1);
        passed[method] += trial_run(&trial, &rng);
    }
    topology_free(&topology);
}

int main(int argc, char **argv)
{
    int passed[METHOD_COUNT] = {0};
    int64_t fewest;
    int64_t most;
    int64_t draws = 2;

    if (argc < 3 || argc > 4 || !parse_integer(argv[1], 1, ROUNDEL_MAX_RANKS, &fewest) ||
        !parse_integer(argv[2], fewest, ROUNDEL_MAX_RANKS, &most) ||
        (argc == 4 && !parse_integer(argv[3], 1, INT32_MAX, &draws))) {
        (void)fputs("usage: check_schedules FEWEST MOST [DRAWS]\n", stderr);
        return 2;
    }
    for (int size = (int)fewest; size <= most; size++) {
        for (layout layout = 0; layout < LAYOUT_COUNT; layout++) {
            for (int draw = 0; draw < draws; draw++)
                check_job(size, layout, draw, passed);
        }
    }
    for (method method = 0; method < METHOD_COUNT; method++)
        printf("%s: %d passed\n", method_names[method], passed[method]);
    return 0;
}
