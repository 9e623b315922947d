/* The promises that a job must keep, checked against the runner's record. */
#ifndef SIM_VERIFY_H
#define SIM_VERIFY_H

#include "runner.h"

/* As they happen. The first takes a record whose data has begun to move. */
void verify_start(void *started);
void verify_completion(op_record *own, roundel_status status, const char *message);

/* Once the job has come to rest, and again once every rank has shut down. */
void verify_rest(runner *self);
void verify_shutdown(const runner *self);

#endif
