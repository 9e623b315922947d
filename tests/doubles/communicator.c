/* The helpers for the types of communicator.h, which every other part of the NCCL double calls. */
#include "communicator.h"

#include <stdlib.h>

pthread_mutex_t communicators_lock = PTHREAD_MUTEX_INITIALIZER;

void latch(ncclComm_t self, ncclResult_t error, const char *explanation)
{
    self->explanation = explanation;
    self->error = error;
}

const char *call_name(call_kind kind)
{
    static const char *const names[] = {"ncclAllReduce", "ncclReduce",        "ncclBroadcast",
                                        "ncclAllGather", "ncclReduceScatter", "ncclSend",
                                        "ncclRecv"};

    return names[kind];
}

void launch_free(launch *self)
{
    free(self->calls);
    free(self);
}
