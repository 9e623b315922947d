#include "swap_buffers.h"

#include <stdlib.h>

bool shm_swap_buffers_init(swap_buffers *self, const shared_file *file, size_t own, int channel)
{
    uint32_t each = file->swap_buffers_per_channel;
    uint32_t first = (uint32_t)own * file->swap_buffers_per_region + (uint32_t)(channel - 1) * each;

    /* The buffers of all ranks can end up with this one. */
    self->numbers = calloc((size_t)each * (size_t)file->ranks, sizeof(uint32_t));
    if (self->numbers == NULL)
        return false;
    for (uint32_t i = 0; i < each; i++)
        shm_swap_buffers_push(self, first + i);
    return true;
}

void shm_swap_buffers_free(swap_buffers *self)
{
    free(self->numbers);
}
