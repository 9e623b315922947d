/* Chooses the workers that must leave when the list of hosts shrinks. */
#ifndef CLI_RUN_ELASTIC_SCALE_DOWN_H
#define CLI_RUN_ELASTIC_SCALE_DOWN_H

#include "host_table.h"
#include "worker_table.h"

/* Asks each worker whose slot has gone to leave. The oldest is kept until a worker that has a slot
 * can be trusted to have the job's state, so call it even for a list that has not changed. */
void scale_down(worker_table *workers, const host_table *hosts, console *out);

#endif
