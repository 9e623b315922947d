/* Two ranks that share memory reduce by swapping their inputs, a chunk at a time. Copying a chunk
 * out waits for memory, and adding the other's waits for the other core's cache. So each rank does
 * both in one loop: it adds a message, and writes its next chunk over it.
 *
 * The messages are those of recursive doubling, whose own steps run wherever this cannot. */
#ifndef TRANSFER_SWAP_H
#define TRANSFER_SWAP_H

#include "pass.h"
#include "routes.h"

enum {
    SWAP_SEND_STEP,
    SWAP_SUM_STEP,
    SWAP_STEPS
};

typedef enum swap_result {
    SWAP_UNFIT,
    SWAP_WAITING,
    SWAP_DONE
} swap_result;

enum {
    /* Each chunk costs a hop, and three have to stay in the second-level cache. */
    SWAP_CHUNK_BYTES = 64 << 10
};

/* What the sums are multiplied by, or 0 unless the pass is such a swap. */
double swap_factor_of(const pass *pass, const routes *routes);

/* Sums that chunk and sends the next, and adds to `sent_bytes`. Otherwise it does nothing. */
swap_result swap_chunks(const pass *pass, const routes *routes, int channel, int64_t chunk,
                        double factor, uint64_t *sent_bytes);

#endif
