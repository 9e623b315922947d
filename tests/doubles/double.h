/* A stand-in for CUDA's driver and runtime and for NCCL that runs on the CPU, for ranks on one
 * machine. It is stricter than they are. A program that breaks a rule gets a line on standard error
 * that starts with "double: ", and exits with DOUBLE_EXIT_CODE.
 *
 *  1. A communicator forms only when every rank has come, with one id and size and its own device.
 *  2. Non-blocking calls stay in progress for some polls, and only then does work reach its stream.
 *  3. Streams run late, and touch buffers only when they get there. Outputs are poison until then.
 *  4. The host cannot touch device memory, whose bounds, device and lifetime are checked.
 *  5. Ranks make the same calls in the same order, also from one communicator to the next.
 *  6. Work that needs a lost peer stays on its stream until the communicator is aborted.
 *  7. One thread at a time uses a communicator, and every handle is released by the exit.
 *  8. The driver's calls need a context, and none may spoil a graph that is being captured.
 *
 * It shows that a caller keeps the contract, and says nothing of speed or of real hardware.
 *
 *   DOUBLE_SEED         decides the delays and the numbers of polls (0)
 *   DOUBLE_DEVICES      how many devices there are (8)
 *   DOUBLE_SILENT_LOSS  at 1, a lost peer latches no error (0)
 *   DOUBLE_NO_POOLS     at 1, there is no stream-ordered allocation (0)
 *   DOUBLE_NO_COMPILER  at 1, the driver cannot load a kernel (0)
 *   DOUBLE_FRAMEWORK    at 1, only communicators have to be released (0)
 *   DOUBLE_DROP         leaves out Roundel's "fences" or its "holds", so that a test must fail
 *   NCCL_COMM_BLOCKING  overrides a communicator's configuration, as in NCCL */
#ifndef DOUBLES_DOUBLE_H
#define DOUBLES_DOUBLE_H

#include <stddef.h>

#pragma GCC visibility push(default)

enum {
    DOUBLE_EXIT_CODE = 70
};

typedef enum double_counter {
    /* Groups, and calls outside any. */
    DOUBLE_NCCL_LAUNCHES,
    DOUBLE_NCCL_CALLS,
    DOUBLE_MOVE_LAUNCHES,
    DOUBLE_COPIES,
    /* Of device memory and of pinned memory. */
    DOUBLE_ALLOCATIONS,
    /* Calls in which a thread waits for a stream, an event or the device. */
    DOUBLE_HOST_WAITS,
    DOUBLE_COMMUNICATORS,
    /* NCCL calls with a reduction that an NVLink switch cannot do. */
    DOUBLE_UNSWITCHABLE_CALLS,
    DOUBLE_COUNTERS
} double_counter;

/* How many there have been in this process. */
long double_count(double_counter counter);

/* Whether this process has ever made a context on that device. */
int double_has_context(int device);

/* Makes this process and its peers lose each other on every communicator, while all stay alive. */
void double_cut_links(void);

/* Makes one call run out of memory, after `spared` others of those that allocate, copy or order
 * work. The second function ends that, and names the call that failed, or gives NULL. */
void double_plan_failure(int spared);
const char *double_end_failure(void);

/* Stands in for a program's own kernel. When `stream` gets there, `run` gets the contents of that
 * device memory and a copy of the argument. */
typedef void double_kernel(void *contents, const void *argument);
void double_launch(void *stream, double_kernel *run, void *memory, size_t bytes,
                   const void *argument, size_t argument_bytes);

/* The halves of a kernel that runs elsewhere. The first waits for the stream and reads device
 * memory. The second has the stream write those bytes whose mask is not zero. */
void double_load(void *stream, void *memory, size_t bytes, void *out);
void double_store(void *stream, void *memory, size_t bytes, const void *values, const void *mask);

#pragma GCC visibility pop

#endif
