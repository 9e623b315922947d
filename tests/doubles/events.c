/* Events. A wait copies the latest record, so what becomes of the event later does not matter. */
#include "runtime.h"

struct CUevent_st {
    handle handle;
    int device;
    mark latest;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static mark latest_record(cudaEvent_t event, const char *call)
{
    handle_check(event, HANDLE_EVENT, call);
    pthread_mutex_lock(&lock);
    mark latest = event->latest;
    pthread_mutex_unlock(&lock);
    return latest;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    REQUIRE(flags <= (cudaEventBlockingSync | cudaEventDisableTiming), "no event has flags %#x",
            flags);
    if (is_to_fail(__func__))
        return failure(cudaErrorMemoryAllocation);
    *event = handle_new(HANDLE_EVENT, sizeof(struct CUevent_st));
    (*event)->device = current_device();
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    handle_release(event, HANDLE_EVENT, __func__);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    queue *target = stream_named(stream, __func__);

    handle_check(event, HANDLE_EVENT, __func__);
    REQUIRE(event->device == stream_device(target),
            "an event of device %d was recorded on a stream of device %d", event->device,
            stream_device(target));
    if (is_to_fail(__func__))
        return failure(cudaErrorMemoryAllocation);
    pthread_mutex_lock(&lock);
    event->latest = stream_add(target, NULL, NULL);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    require_no_capture(__func__);
    return mark_passed(latest_record(event, __func__)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    counter_add(DOUBLE_HOST_WAITS, 1);
    mark_await(latest_record(event, __func__));
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    REQUIRE(flags == cudaEventWaitDefault, "a wait outside a capture has flags %#x", flags);
    if (is_to_fail(__func__))
        return failure(cudaErrorMemoryAllocation);
    stream_follow(stream_named(stream, __func__), latest_record(event, __func__));
    return cudaSuccess;
}
