/* The device's memory, streams and events. It polls where it has to wait, so that the double's
 * count of the host's waits is Roundel's alone. The double ends the process on any misuse. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device.h"
#include "double.h"
#include "pageable.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

enum {
    MEMORY_BYTES = 1 << 30,
    HOST_ALIGNMENT = 256,
    /* TensorFlow makes four for a device. */
    MOST_STREAMS = 64,
    POLL_MICROSECONDS = 100
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cudaStream_t streams[MOST_STREAMS];

void do_nothing(void)
{
}

void refuse_call(void)
{
    (void)fputs("double: TensorFlow asked its device for something that it lacks\n", stderr);
    _Exit(DOUBLE_EXIT_CODE);
}

static void allocate(const sp_device *device, uint64_t bytes, int64_t space, sp_memory *out)
{
    *out = (sp_memory){.struct_size = sizeof *out, .bytes = bytes};
    cudaSetDevice(device->ordinal);
    cudaMalloc(&out->address, bytes);
}

static void deallocate(const sp_device *device, sp_memory *memory)
{
    cudaFree(memory->address);
}

static void *allocate_on_host(const sp_device *device, uint64_t bytes)
{
    void *memory;

    return posix_memalign(&memory, HOST_ALIGNMENT, bytes) == 0 ? memory : NULL;
}

static void deallocate_on_host(const sp_device *device, void *memory)
{
    free(memory);
}

static bool get_allocator_stats(const sp_device *device, void *stats)
{
    return false;
}

static bool get_memory_usage(const sp_device *device, int64_t *available, int64_t *total)
{
    *available = *total = MEMORY_BYTES;
    return true;
}

static void replace_stream(cudaStream_t old, cudaStream_t new)
{
    size_t place = 0;

    pthread_mutex_lock(&lock);
    while (streams[place] != old) {
        if (++place == MOST_STREAMS)
            refuse_call();
    }
    streams[place] = new;
    pthread_mutex_unlock(&lock);
}

static void create_stream(const sp_device *device, cudaStream_t *out, tf_status *status)
{
    cudaSetDevice(device->ordinal);
    cudaStreamCreateWithFlags(out, cudaStreamNonBlocking);
    replace_stream(NULL, *out);
}

static void destroy_stream(const sp_device *device, cudaStream_t stream)
{
    replace_stream(stream, NULL);
    cudaStreamDestroy(stream);
}

static void create_event(const sp_device *device, cudaEvent_t *out, tf_status *status)
{
    cudaSetDevice(device->ordinal);
    cudaEventCreate(out);
}

static void destroy_event(const sp_device *device, cudaEvent_t event)
{
    cudaEventDestroy(event);
}

static sp_event_status get_event_status(const sp_device *device, cudaEvent_t event)
{
    return cudaEventQuery(event) == cudaSuccess ? SP_EVENT_COMPLETE : SP_EVENT_PENDING;
}

static void record_event(const sp_device *device, cudaStream_t stream, cudaEvent_t event,
                         tf_status *status)
{
    cudaEventRecord(event, stream);
}

static void follow_event(const sp_device *device, cudaStream_t stream, cudaEvent_t event,
                         tf_status *status)
{
    cudaStreamWaitEvent(stream, event, cudaEventWaitDefault);
}

static void follow_stream(const sp_device *device, cudaStream_t stream, cudaStream_t other,
                          tf_status *status)
{
    cudaEvent_t event;

    create_event(device, &event, status);
    cudaEventRecord(event, other);
    follow_event(device, stream, event, status);
    cudaEventDestroy(event);
}

static void download(const sp_device *device, cudaStream_t stream, void *to, const sp_memory *from,
                     uint64_t bytes, tf_status *status)
{
    cudaSetDevice(device->ordinal);
    download_pageable(stream, to, from->address, bytes);
}

static void upload(const sp_device *device, cudaStream_t stream, sp_memory *to, const void *from,
                   uint64_t bytes, tf_status *status)
{
    cudaSetDevice(device->ordinal);
    upload_pageable(stream, to->address, from, bytes);
}

static void copy(const sp_device *device, cudaStream_t stream, sp_memory *to, const sp_memory *from,
                 uint64_t bytes, tf_status *status)
{
    cudaMemcpyAsync(to->address, from->address, bytes, cudaMemcpyDeviceToDevice, stream);
}

static void await_event(const sp_device *device, cudaEvent_t event, tf_status *status)
{
    while (get_event_status(device, event) == SP_EVENT_PENDING)
        usleep(POLL_MICROSECONDS);
}

static void await_stream(const sp_device *device, cudaStream_t stream, tf_status *status)
{
    while (cudaStreamQuery(stream) != cudaSuccess)
        usleep(POLL_MICROSECONDS);
}

static void await_device(const sp_device *device, tf_status *status)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MOST_STREAMS; i++) {
        if (streams[i] != NULL)
            await_stream(device, streams[i], status);
    }
    pthread_mutex_unlock(&lock);
}

static bool call_after(const sp_device *device, cudaStream_t stream, sp_callback *callback,
                       void *argument)
{
    tf_status *status = tf.NewStatus();

    await_stream(device, stream, status);
    callback(argument, status);
    tf.DeleteStatus(status);
    return true;
}

/* NOLINTEND(misc-unused-parameters) */

const sp_executor executor = {
    .struct_size = sizeof executor,
    .allocate = allocate,
    .deallocate = deallocate,
    .allocate_on_host = allocate_on_host,
    .deallocate_on_host = deallocate_on_host,
    .get_allocator_stats = get_allocator_stats,
    .get_memory_usage = get_memory_usage,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .follow_stream = follow_stream,
    .get_stream_status = do_nothing,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .get_event_status = get_event_status,
    .record_event = record_event,
    .follow_event = follow_event,
    .timers = {refuse_call, refuse_call, refuse_call, refuse_call},
    .download = download,
    .upload = upload,
    .copy = copy,
    .blocking_copies = {refuse_call, refuse_call, refuse_call},
    .await_event = await_event,
    .await_stream = await_stream,
    .await_device = await_device,
    .fills = {refuse_call, refuse_call, refuse_call},
    .call_after = call_after,
};
