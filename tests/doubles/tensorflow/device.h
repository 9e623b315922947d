/* A TensorFlow pluggable device of type GPU, whose memory, streams and events are the double's.
 *
 * The structs are those of TensorFlow's stream_executor.h, version 0.0.1, with CUDA's types for its
 * handles. TensorFlow checks that they have a size and every function that it needs. */
#ifndef DOUBLES_TENSORFLOW_DEVICE_H
#define DOUBLES_TENSORFLOW_DEVICE_H

#include <cuda_runtime_api.h>

#include "tf.h"

typedef struct sp_device {
    size_t struct_size;
    void *extension;
    int32_t ordinal;
    void *handle;
    const char *hardware_name;
    const char *vendor;
    const char *pci_bus_id;
} sp_device;

typedef struct sp_memory {
    size_t struct_size;
    void *extension;
    void *address;
    uint64_t bytes;
    uint64_t payload;
} sp_memory;

typedef enum sp_event_status {
    SP_EVENT_PENDING = 2,
    SP_EVENT_COMPLETE = 3
} sp_event_status;

typedef void sp_callback(void *argument, tf_status *status);
/* For a function that TensorFlow requires, and whose arguments do not matter here. */
typedef void sp_any_function(void);

typedef struct sp_executor {
    size_t struct_size;
    void *extension;
    void (*allocate)(const sp_device *, uint64_t, int64_t, sp_memory *);
    void (*deallocate)(const sp_device *, sp_memory *);
    void *(*allocate_on_host)(const sp_device *, uint64_t);
    void (*deallocate_on_host)(const sp_device *, void *);
    sp_any_function *unified_memory[2];
    bool (*get_allocator_stats)(const sp_device *, void *);
    bool (*get_memory_usage)(const sp_device *, int64_t *, int64_t *);
    void (*create_stream)(const sp_device *, cudaStream_t *, tf_status *);
    void (*destroy_stream)(const sp_device *, cudaStream_t);
    void (*follow_stream)(const sp_device *, cudaStream_t, cudaStream_t, tf_status *);
    sp_any_function *get_stream_status;
    void (*create_event)(const sp_device *, cudaEvent_t *, tf_status *);
    void (*destroy_event)(const sp_device *, cudaEvent_t);
    sp_event_status (*get_event_status)(const sp_device *, cudaEvent_t);
    void (*record_event)(const sp_device *, cudaStream_t, cudaEvent_t, tf_status *);
    void (*follow_event)(const sp_device *, cudaStream_t, cudaEvent_t, tf_status *);
    sp_any_function *timers[4];
    void (*download)(const sp_device *, cudaStream_t, void *, const sp_memory *, uint64_t,
                     tf_status *);
    void (*upload)(const sp_device *, cudaStream_t, sp_memory *, const void *, uint64_t,
                   tf_status *);
    void (*copy)(const sp_device *, cudaStream_t, sp_memory *, const sp_memory *, uint64_t,
                 tf_status *);
    sp_any_function *blocking_copies[3];
    void (*await_event)(const sp_device *, cudaEvent_t, tf_status *);
    void (*await_stream)(const sp_device *, cudaStream_t, tf_status *);
    void (*await_device)(const sp_device *, tf_status *);
    sp_any_function *fills[3];
    bool (*call_after)(const sp_device *, cudaStream_t, sp_callback *, void *);
} sp_executor;

extern const sp_executor executor;

void do_nothing(void);
/* Ends the process, so that no test passes on something that the device only pretended to do. */
void refuse_call(void);

#endif
