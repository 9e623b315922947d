#ifndef TRAIN_H
#define TRAIN_H

#include <roundel/roundel.h>

#include <stdbool.h>

#include "dataset.h"
#include "network.h"
#include "options.h"

/* Trains `net` from random weights, together with the other ranks, while rank 0 shows progress.
 * `net` must have room for a whole batch. On failure, says why and returns false. */
bool train(roundel_group *group, network *net, const dataset *training, const dataset *test,
           const options *settings);

#endif
