/* A batch as a transport sees it. */
#ifndef BACKEND_TASK_H
#define BACKEND_TASK_H

#include "collectives/batch.h"

/* Fills in all but the pieces. It lasts as long as the batch. False if memory ran out. */
bool task_describe(roundel_task *task, batch *batch, roundel_collective collective);

#endif
