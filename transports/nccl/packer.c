#include "packer.h"

#include <pthread.h>
#include <stdlib.h>

#include "macros.h"

_Static_assert(sizeof(move_table) <= 4096, "it fits in a kernel's arguments");

/* The build makes it from kernel.cu. */
extern const char kernel_ptx[];

/* Unloading a module waits for the whole device, so each context keeps its own for good. */
typedef struct loaded_kernel {
    int device;
    CUfunction function;
} loaded_kernel;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(loaded_kernel) loaded;

static roundel_status find_or_load(int device, CUfunction *out, roundel_fault *fault)
{
    CUcontext kept;
    CUmodule module;

    for (size_t i = 0; i < loaded.count; i++) {
        if (loaded.items[i].device == device) {
            *out = loaded.items[i].function;
            return ROUNDEL_OK;
        }
    }
    if (!array_reserve(&loaded, loaded.count + 1))
        return fail_no_memory(fault);
    if (CUDA(fault, cuModuleLoadData, &module, kernel_ptx) != ROUNDEL_OK ||
        CUDA(fault, cuModuleGetFunction, out, module, "move_tiles") != ROUNDEL_OK ||
        CUDA(fault, cuDevicePrimaryCtxRetain, &kept, device) != ROUNDEL_OK)
        return fail(fault, fault->status, "cannot load the packing kernel: %s", fault->message);
    loaded.items[loaded.count++] = (loaded_kernel){device, *out};
    return ROUNDEL_OK;
}

roundel_status packer_init(packer *self, const cuda_device *device, roundel_fault *fault)
{
    pthread_mutex_lock(&mutex);
    roundel_status status = find_or_load(device->handle, &self->kernel, fault);
    pthread_mutex_unlock(&mutex);
    return status;
}

roundel_status packer_launch(const packer *self, const conversion *how, const move_list *list,
                             CUstream stream, roundel_fault *fault)
{
    for (size_t first = 0; first < list->count; first += MAX_MOVES) {
        move_table table = {*how, .count = (int32_t)MIN(list->count - first, MAX_MOVES)};
        int32_t tiles = 0;

        for (int i = 0; i < table.count; i++) {
            table.moves[i] = list->items[first + (size_t)i];
            table.moves[i].first_tile = tiles;
            tiles += tiles_for(how, table.moves[i].count);
        }
        if (CUDA(fault, cuLaunchKernel, self->kernel, (unsigned)tiles, 1, 1, TILE_THREADS, 1, 1, 0,
                 stream, (void *[]){&table}, NULL) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}
