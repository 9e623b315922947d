/* What a rank knows about where it runs. */
#ifndef BOOTSTRAP_MACHINE_H
#define BOOTSTRAP_MACHINE_H

#include <stdbool.h>

#include "cores.h"
#include "fault.h"
#include "model/topology.h"

/* It travels between ranks as it is. */
typedef struct machine {
    /* Ranks with the same kernel compete for cores. Those that also have the same network
     * namespace can reach each other's local sockets, and count as one host. */
    uint64_t kernel;
    uint64_t network;
    /* The file system that /dev is on, and a fingerprint of the GPUs that have files there. */
    uint64_t device_folder;
    uint64_t gpus;
    /* A fingerprint of the cores that it may run on, and their number. */
    uint64_t affinity;
    int32_t cores;
    /* The cores' worth of time that its control group allows. */
    int32_t quota;
    host_name name;
} machine;

roundel_status machine_describe(machine *self, roundel_fault *fault);

/* `machines` has one for each rank. */
core_supply machine_core_supply(const machine *machines, int size, int rank);
/* The whole cores that there are for that rank, which may be 0. */
int machine_cores_per_rank(const machine *machines, int size, int rank);

bool machines_are_one_host(const machine *a, const machine *b);

/* Those of the servers follow those of the ranks. False if memory ran out. */
bool machines_to_topology(const machine *machines, int ranks, int servers, topology *out);

#endif
