/* Streams. Each is a thread that works through its tasks, late. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime.h"

enum {
    /* Long enough for a thread that should have waited to get ahead. */
    LONGEST_DELAY_MICROSECONDS = 400,
    TASKS_FOR_A_DELAY = 32,
    GREATEST_PRIORITY = -5
};

typedef struct task {
    struct task *next;
    mark after;
    void (*run)(void *);
    void *argument;
} task;

struct CUstream_st {
    handle handle;
    queue *next_running;
    int device;
    /* It takes turns with the legacy stream. */
    bool blocking;
    bool has_greatest_priority;
    bool capturing;
    bool captures_globally;
    bool closing;
    task *first;
    task *last;
    uint64_t added;
    uint64_t done;
    pthread_cond_t work;
    pthread_cond_t progress;
};

typedef struct host_call {
    cudaHostFn_t function;
    void *user;
} host_call;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static queue *running;
static queue *legacy[MOST_DEVICES];
static _Thread_local queue *per_thread[MOST_DEVICES];
static _Thread_local bool on_a_stream;
static _Thread_local enum cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
static atomic_int global_captures;

static void await_locked(mark self)
{
    while (self.stream != NULL && self.stream->done < self.tasks)
        pthread_cond_wait(&self.stream->progress, &lock);
}

static void run_first(queue *self, bool was_idle)
{
    task *next = self->first;

    await_locked(next->after);
    pthread_mutex_unlock(&lock);
    if (was_idle || draw(TASKS_FOR_A_DELAY) == 0)
        usleep((useconds_t)draw(LONGEST_DELAY_MICROSECONDS));
    if (next->run != NULL)
        next->run(next->argument);
    pthread_mutex_lock(&lock);

    self->first = next->next;
    self->done++;
    free(next->argument);
    free(next);
    pthread_cond_broadcast(&self->progress);
}

static void *serve(void *argument)
{
    queue *self = argument;

    on_a_stream = true;
    pthread_mutex_lock(&lock);
    while (self->first != NULL || !self->closing) {
        if (self->first == NULL)
            pthread_cond_wait(&self->work, &lock);
        for (bool was_idle = true; self->first != NULL; was_idle = false)
            run_first(self, was_idle);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static queue *start_locked(queue *self, bool blocking)
{
    pthread_t thread;

    self->device = current_device();
    self->blocking = blocking;
    self->next_running = running;
    running = self;
    REQUIRE(pthread_cond_init(&self->work, NULL) == 0 &&
                pthread_cond_init(&self->progress, NULL) == 0 &&
                pthread_create(&thread, NULL, serve, self) == 0 && pthread_detach(thread) == 0,
            "cannot start a stream's thread");
    return self;
}

queue *stream_named(cudaStream_t name, const char *call)
{
    REQUIRE(!on_a_stream, "%s was called from a host function", call);
    if (name != NULL && name != cudaStreamLegacy && name != cudaStreamPerThread) {
        handle_check(name, HANDLE_STREAM, call);
        return name;
    }

    queue **slot = &(name == cudaStreamPerThread ? per_thread : legacy)[current_device()];
    pthread_mutex_lock(&lock);
    if (*slot == NULL)
        *slot = start_locked(zeroed(sizeof **slot), name == cudaStreamPerThread);
    pthread_mutex_unlock(&lock);
    return *slot;
}

int stream_device(const queue *self)
{
    return self->device;
}

bool stream_has_greatest_priority(const queue *self)
{
    return self->has_greatest_priority;
}

static mark end_of(queue *self)
{
    return (mark){self, self->added};
}

static void append(queue *self, task wanted)
{
    task *added = zeroed(sizeof *added);

    *added = wanted;
    if (self->first == NULL)
        self->first = added;
    else
        self->last->next = added;
    self->last = added;
    self->added++;
    pthread_cond_signal(&self->work);
}

static bool take_turns(const queue *self, const queue *other)
{
    return (self == legacy[other->device] && other->blocking) ||
           (other == legacy[self->device] && self->blocking);
}

static mark add(queue *self, task wanted)
{
    pthread_mutex_lock(&lock);
    REQUIRE(!self->capturing, "work was put on a stream that is being captured");
    for (queue *other = running; other != NULL; other = other->next_running) {
        if (other->first != NULL && take_turns(self, other))
            append(self, (task){.after = end_of(other)});
    }
    append(self, wanted);

    mark end = end_of(self);
    pthread_mutex_unlock(&lock);
    return end;
}

mark stream_add(queue *self, void (*run)(void *), void *argument)
{
    return add(self, (task){.run = run, .argument = argument});
}

void stream_follow(queue *self, mark other)
{
    add(self, (task){.after = other});
}

void stream_drain(queue *self)
{
    pthread_mutex_lock(&lock);
    for (queue *other = running; other != NULL; other = other->next_running) {
        if (other == self || (self == legacy[other->device] && other->blocking))
            await_locked(end_of(other));
    }
    pthread_mutex_unlock(&lock);
}

void device_drain(int device)
{
    REQUIRE(!on_a_stream, "a host function waited for the device");
    pthread_mutex_lock(&lock);
    for (queue *each = running; each != NULL; each = each->next_running) {
        if (each->device == device)
            await_locked(end_of(each));
    }
    pthread_mutex_unlock(&lock);
}

bool mark_passed(mark self)
{
    pthread_mutex_lock(&lock);
    bool passed = self.stream == NULL || self.stream->done >= self.tasks;
    pthread_mutex_unlock(&lock);
    return passed;
}

void mark_await(mark self)
{
    pthread_mutex_lock(&lock);
    await_locked(self);
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    if (leastPriority != NULL)
        *leastPriority = 0;
    if (greatestPriority != NULL)
        *greatestPriority = GREATEST_PRIORITY;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    REQUIRE(priority >= GREATEST_PRIORITY && priority <= 0, "no stream has priority %d", priority);
    REQUIRE(flags <= cudaStreamNonBlocking, "no stream has flags %#x", flags);
    pthread_mutex_lock(&lock);
    *pStream = start_locked(handle_new(HANDLE_STREAM, sizeof(queue)), flags == cudaStreamDefault);
    (*pStream)->has_greatest_priority = priority == GREATEST_PRIORITY;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    return cudaStreamCreateWithPriority(pStream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    return cudaStreamCreateWithPriority(pStream, cudaStreamDefault, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    REQUIRE(stream_named(stream, __func__) == stream, "a default stream was destroyed");
    handle_release(stream, HANDLE_STREAM, __func__);
    pthread_mutex_lock(&lock);
    stream->closing = true;
    pthread_cond_signal(&stream->work);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    counter_add(DOUBLE_HOST_WAITS, 1);
    stream_drain(stream_named(stream, __func__));
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    const queue *self = stream_named(stream, __func__);

    require_no_capture(__func__);
    pthread_mutex_lock(&lock);
    bool idle = self->first == NULL;
    pthread_mutex_unlock(&lock);
    return idle ? cudaSuccess : cudaErrorNotReady;
}

static void call_host(void *argument)
{
    const host_call *call = argument;

    call->function(call->user);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    host_call *call = zeroed(sizeof *call);

    *call = (host_call){fn, userData};
    stream_add(stream_named(stream, __func__), call_host, call);
    return cudaSuccess;
}

/* Capture goes only far enough for a caller to notice it and keep off. It yields no graph. */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    queue *self = stream_named(stream, __func__);

    self->capturing = true;
    self->captures_globally = mode == cudaStreamCaptureModeGlobal;
    global_captures += self->captures_globally;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    queue *self = stream_named(stream, __func__);

    self->capturing = false;
    global_captures -= self->captures_globally;
    *pGraph = NULL;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    enum cudaStreamCaptureMode earlier = capture_mode;

    capture_mode = *mode;
    *mode = earlier;
    return cudaSuccess;
}

void require_no_capture(const char *call)
{
    REQUIRE(capture_mode != cudaStreamCaptureModeGlobal ||
                atomic_load_explicit(&global_captures, memory_order_relaxed) == 0,
            "%s spoilt the capture of a graph", call);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
    *pCaptureStatus = stream_named(stream, __func__)->capturing ? cudaStreamCaptureStatusActive
                                                                : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    counter_add(DOUBLE_HOST_WAITS, 1);
    device_drain(current_device());
    return cudaSuccess;
}
