/* What the scenarios with device tensors share. */
#ifndef TESTS_SCENARIOS_DEVICE_H
#define TESTS_SCENARIOS_DEVICE_H

#include <semaphore.h>

#include "on_device.h"
#include "scenario.h"

/* A stream on which nothing runs until it is opened. */
typedef struct gate {
    cudaStream_t stream;
    sem_t opened;
} gate;

void gate_close(gate *self, const job *job);
void gate_open(gate *self);
void gate_destroy(gate *self);

/* Submits a trial whose input arrives behind the gate. */
void submit_behind(gate *gate, trial *self, const job *job, bool by_event, bool stream_ordered);

/* Runs a first sum, after which the ranks have connected their devices. */
void warm_up(const job *job);

/* Prints the status and the error, sees that the group has failed, and leaves it. */
void expect_failed_group(job *job, roundel_status status);

#endif
