/* Roundel's one kernel, run a thread at a time from the same source. */
#include <string.h>

#include "runtime.h"

#pragma GCC visibility push(default)
#include "moves.h"
#pragma GCC visibility pop

typedef struct kernel {
    conversion how;
    int device;
    int count;
    move moves[];
} kernel;

static void translate(const kernel *self, move *each)
{
    size_t read = (size_t)each->count * (size_t)format_bytes(self->how.from);
    size_t written = (size_t)each->count * (size_t)format_bytes(self->how.to);

    each->to = reach(each->to, written, self->device, "launch_moves");
    if (each->from == NULL)
        return;
    each->from = reach(each->from, read, self->device, "launch_moves");

    /* Threads run in any order, so only a unit's own thread may read what the unit overwrites. */
    if (each->from == each->to && read == written)
        return;
    REQUIRE(each->from + read <= each->to || each->to + written <= each->from,
            "a move overlaps its source");
    memset(each->to, POISON, written);
}

static void run_tiles(const kernel *self, const move *whole)
{
    int length = unit_length(self->how.from, self->how.to);
    int64_t units = (whole->count + length - 1) / length;

    for (int64_t tile = whole->first_tile; units > 0; tile++, units -= TILE_UNITS) {
        /* Of the threads that have no unit, one is enough to show that they write nothing. */
        for (int thread = 0; thread < TILE_THREADS && thread <= units; thread++)
            run_moves(&self->how, self->moves, self->count, tile, thread);
    }
}

static void run_kernel(void *argument)
{
    kernel *self = argument;

    for (int i = 0; i < self->count; i++)
        translate(self, &self->moves[i]);
    for (int i = self->count - 1; i >= 0; i--)
        run_tiles(self, &self->moves[i]);
}

cudaError_t launch_moves(const conversion *how, const move *moves, int count, int64_t tiles,
                         cudaStream_t stream)
{
    queue *target = stream_named(stream, __func__);
    int64_t needed = 0;

    REQUIRE(stream_device(target) == current_device(),
            "a kernel was launched on a stream of device %d while device %d was current",
            stream_device(target), current_device());
    REQUIRE(count >= 1 && count <= MOST_MOVES, "a kernel was given %d moves", count);
    for (int i = 0; i < count; i++) {
        REQUIRE(moves[i].count > 0 && moves[i].first_tile == needed,
                "move %d is empty, or does not follow the one before", i);
        needed += tiles_for(how, moves[i].count);
    }
    REQUIRE(tiles == needed, "a kernel has %lld tiles, and its moves need %lld", (long long)tiles,
            (long long)needed);

    kernel *self = zeroed(sizeof *self + (size_t)count * sizeof *moves);
    self->how = *how;
    self->device = current_device();
    self->count = count;
    memcpy(self->moves, moves, (size_t)count * sizeof *moves);
    counter_add(DOUBLE_MOVE_LAUNCHES, 1);
    stream_add(target, run_kernel, self);
    return cudaSuccess;
}
