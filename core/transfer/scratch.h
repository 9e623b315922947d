/* The memory that a pass needs beside the tensors: first what streams deliver for the current step,
 * and then each step's buffers. It is kept from one pass to the next. */
#ifndef TRANSFER_SCRATCH_H
#define TRANSFER_SCRATCH_H

#include "pass.h"
#include "routes.h"

/* What a step needs in order to run over this rank's links. */
typedef struct step_layout {
    /* Its targets are sorted: this many in shared memory, and then those behind streams. */
    int mapped_targets;
    /* Its buffers in the scratch memory, which the chunks take in turn. */
    size_t buffer_offset;
    size_t buffer_bytes;
} step_layout;

/* All zeros is empty. */
typedef struct scratch {
    /* By step. */
    ARRAY(step_layout) layouts;
    char *memory;
    size_t bytes;
} scratch;

void scratch_free(scratch *self);

/* For a use outside a pass. What it held is lost if it has to grow. False if memory ran out. */
bool scratch_reserve(scratch *self, size_t bytes);

/* It also sorts each step's targets, and gives the output room for its holes. False if memory ran
 * out. */
bool scratch_lay_out(scratch *self, pass *pass, const routes *routes);

#endif
