/* The custom calls that TensorFlow and JAX compile into a function.
 *
 * They have the signatures of XLA's API_VERSION_STATUS_RETURNING_UNIFIED, which is all that
 * TensorFlow can ask for. Every call has a token of 4 bytes after its operands and after its
 * results. */
#ifndef XLA_CALLS_H
#define XLA_CALLS_H

#include "fault.h"
#include "host.h"

typedef void xla_cpu_call(void **outputs, const void **inputs, const char *text, size_t length,
                          void *status);
/* It gets XLA's stream with its context current, and one list of its operands and then its results,
 * all in device memory. */
typedef void xla_gpu_call(void *stream, void **buffers, const char *text, size_t length,
                          void *status);

/* X(name). Each is xla_NAME_on_cpu and xla_NAME_on_gpu, and XLA knows it as roundel_NAME. */
#define XLA_CALLS(X) X(collective) X(place) X(drift_turn) X(compare_replicas)

#define XLA_DECLARE(name)                                                                          \
    xla_cpu_call xla_##name##_on_cpu;                                                              \
    xla_gpu_call xla_##name##_on_gpu;
XLA_CALLS(XLA_DECLARE)
#undef XLA_DECLARE

enum {
    PLACE_FACTS = 5
};

/* The rank, the local rank and size, and the rank and size in the set. */
roundel_status read_place(int process_set, int32_t facts[PLACE_FACTS]);

/* Which device has this memory. It makes no context. */
roundel_status gpu_find_ordinal(const void *memory, int *ordinal, roundel_fault *fault);

#endif
