/* Roundel's one kernel, run a thread at a time from the same source. */
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <string.h>

#include "moves.h"
#include "runtime.h"

typedef struct kernel {
    move_table table;
    int device;
} kernel;

/* There is one of each on every device. */
struct CUmod_st {
    char unused;
};
struct CUfunc_st {
    char unused;
};
static struct CUmod_st modules[MOST_DEVICES];
static struct CUfunc_st functions[MOST_DEVICES];

static void translate(const kernel *self, move *each)
{
    size_t read = (size_t)each->count * (size_t)format_bytes(self->table.how.from);
    size_t written = (size_t)each->count * (size_t)format_bytes(self->table.how.to);

    each->to = reach(each->to, written, self->device, "the packing kernel");
    if (each->from == NULL)
        return;
    each->from = reach(each->from, read, self->device, "the packing kernel");

    /* Threads run in any order, so only a unit's own thread may read what the unit overwrites. */
    if (each->from == each->to && read == written)
        return;
    REQUIRE(each->from + read <= each->to || each->to + written <= each->from,
            "a move overlaps its source");
    memset(each->to, POISON, written);
}

static void run_tiles(const kernel *self, const move *whole)
{
    int length = unit_length(self->table.how.from, self->table.how.to);
    int64_t units = (whole->count + length - 1) / length;

    for (int tile = whole->first_tile; units > 0; tile++, units -= TILE_UNITS) {
        /* Of the threads that have no unit, one is enough to show that they write nothing. */
        for (int thread = 0; thread < TILE_THREADS && thread <= units; thread++)
            run_moves(&self->table, tile, thread);
    }
}

static void run_kernel(void *argument)
{
    kernel *self = argument;

    for (int i = 0; i < self->table.count; i++)
        translate(self, &self->table.moves[i]);
    for (int i = self->table.count - 1; i >= 0; i--)
        run_tiles(self, &self->table.moves[i]);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    require_context(__func__);
    REQUIRE(strstr(image, ".entry move_tiles(") != NULL, "a module lacks the packing kernel");
    *module = &modules[current_device()];
    return setting("DOUBLE_NO_COMPILER", 0) ? CUDA_ERROR_JIT_COMPILER_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    *hfunc = &functions[hmod - modules];
    return strcmp(name, "move_tiles") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static void check_table(const move_table *table, unsigned tiles)
{
    int64_t needed = 0;

    REQUIRE(table->count >= 1 && table->count <= MAX_MOVES, "a kernel was given %d moves",
            table->count);
    for (int i = 0; i < table->count; i++) {
        REQUIRE(table->moves[i].count > 0 && table->moves[i].first_tile == needed,
                "move %d is empty, or does not follow the one before", i);
        needed += tiles_for(&table->how, table->moves[i].count);
    }
    REQUIRE(tiles == needed, "a kernel has %u tiles, and its moves need %lld", tiles,
            (long long)needed);
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                        unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra)
{
    require_context(__func__);

    queue *target = stream_named(hStream, __func__);
    REQUIRE(f == &functions[current_device()] && stream_device(target) == current_device(),
            "a kernel or its stream is not of device %d, which is current", current_device());
    REQUIRE(gridDimY * gridDimZ * blockDimY * blockDimZ == 1 && blockDimX == TILE_THREADS &&
                sharedMemBytes == 0 && extra == NULL,
            "the packing kernel was launched in another shape");
    check_table(kernelParams[0], gridDimX);

    kernel *self = zeroed(sizeof *self);
    *self = (kernel){*(const move_table *)kernelParams[0], current_device()};
    counter_add(DOUBLE_MOVE_LAUNCHES, 1);
    stream_add(target, run_kernel, self);
    return CUDA_SUCCESS;
}
