/* What the parts of the double share. */
#ifndef DOUBLES_RUNTIME_H
#define DOUBLES_RUNTIME_H

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "double.h"

enum {
    MOST_DEVICES = 64,
    /* Huge in every dtype, so that it spoils whatever is computed from it. */
    POISON = 0x7b
};

/* rules.c */

_Noreturn __attribute__((format(printf, 1, 2))) void broken(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : broken(__VA_ARGS__))

/* Zeroed, and never NULL. */
void *zeroed(size_t bytes);
int setting(const char *name, int otherwise);
int draw(int choices);
void counter_add(double_counter which, long count);
/* Whether this is the call that double_plan_failure() meant. */
bool is_to_fail(const char *call);
/* The driver's call that this thread is in, or NULL, for which the runtime's then stand. */
void name_outer_call(const char *call);
/* Whether DOUBLE_DROP names that kind of wait. */
bool is_dropped(const char *kind);

typedef enum handle_kind {
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_DEVICE_MEMORY,
    HANDLE_PINNED_MEMORY,
    HANDLE_COMMUNICATOR,
    HANDLE_KINDS
} handle_kind;

/* Starts each object that a caller holds. None is ever freed, so a stale one is recognised. */
typedef struct handle {
    struct handle *older;
    handle_kind kind;
    _Atomic bool released;
} handle;

void *handle_new(handle_kind kind, size_t bytes);
void handle_check(const void *self, handle_kind kind, const char *call);
void handle_release(void *self, handle_kind kind, const char *call);
/* The newest of a kind, released or not. */
void *handle_newest(handle_kind kind);

/* contexts.c */

/* The thread's device, which is 0 until it has chosen. As the runtime does, the last two make a
 * context there. */
int chosen_device(void);
int current_device(void);
void choose_device(int device);
void require_context(const char *call);

/* devices.c */

/* Keeps an error for cudaGetLastError(), and returns it. */
cudaError_t failure(cudaError_t error);

/* streams.c */

typedef struct CUstream_st queue;

/* The point that a stream has reached after so many tasks. Without a stream, it is long past. */
typedef struct mark {
    queue *stream;
    uint64_t tasks;
} mark;

/* Checks a caller's handle, and resolves those that stand for default streams. */
queue *stream_named(cudaStream_t name, const char *call);
int stream_device(const queue *self);
bool stream_has_greatest_priority(const queue *self);
/* For a call that would spoil a graph that any thread is capturing in the global mode. */
void require_no_capture(const char *call);

/* The stream's thread calls `run`, unless that is NULL, and then frees `argument`. */
mark stream_add(queue *self, void (*run)(void *), void *argument);
void stream_follow(queue *self, mark other);
void stream_drain(queue *self);
void device_drain(int device);
bool mark_passed(mark self);
void mark_await(mark self);

/* memory.c */

typedef enum space {
    SPACE_PAGEABLE,
    SPACE_PINNED,
    SPACE_DEVICE
} space;

space space_of(const void *pointer);
struct cudaPointerAttributes attributes_of(const void *pointer);

/* Where the bytes really are, with the same alignment. Device memory must be live and on
 * `device`, unless that is ANY_DEVICE, and pageable memory is refused. */
__attribute__((returns_nonnull)) char *reach(const void *pointer, size_t bytes, int device,
                                             const char *call);
#define ANY_DEVICE (-1)

#endif
