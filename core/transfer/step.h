#ifndef TRANSFER_STEP_H
#define TRANSFER_STEP_H

#include "transfer.h"

/* Runs one step on its chunk of the current tick. After OUTCOME_WAITING, call it again for the
 * same step: it keeps what has arrived. */
outcome step_run(transfer *transfer, int index, roundel_fault *fault);

#endif
