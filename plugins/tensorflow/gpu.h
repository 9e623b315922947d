/* Ready events for tensors on TensorFlow's own GPU device, whose stream the C API does not reveal.
 * An event here stands for all the work that the device has been given so far. */
#ifndef TENSORFLOW_GPU_H
#define TENSORFLOW_GPU_H

/* All zeros until it is first recorded. */
typedef struct gpu_event {
    void *context;
    int device;
    /* Stays NULL with a driver before CUDA 12.5, where recording waits for the device instead. */
    void *event;
} gpu_event;

/* The first time is from a kernel, whose device is current, and later ones from any thread. Returns
 * a message that lives until this thread's next call, or NULL. */
const char *gpu_event_record(gpu_event *self);

void gpu_event_free(gpu_event *self);

#endif
