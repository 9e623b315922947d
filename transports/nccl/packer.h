/* Launches the kernel that packs and unpacks. */
#ifndef TRANSPORTS_NCCL_PACKER_H
#define TRANSPORTS_NCCL_PACKER_H

#include "array.h"
#include "cuda/device.h"
#include "moves.h"

typedef ARRAY(move) move_list;

typedef struct packer {
    CUfunction kernel;
} packer;

/* Loads the kernel now, so that a device which cannot run it is refused before any work, and so
 * that no load waits behind a collective. The device is current. */
roundel_status packer_init(packer *self, const cuda_device *device, roundel_fault *fault);

roundel_status packer_launch(const packer *self, const conversion *how, const move_list *list,
                             CUstream stream, roundel_fault *fault);

#endif
