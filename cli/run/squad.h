/* The processes of the ranks on this host. */
#ifndef CLI_RUN_SQUAD_H
#define CLI_RUN_SQUAD_H

#include "child.h"
#include "descendants.h"
#include "environment.h"
#include "shares.h"
#include "tap.h"

/* Whoever hears of ranks, from this host or from another. */
typedef struct audience {
    /* `fd` is STDOUT_FILENO or STDERR_FILENO, and a length of 0 is that stream's end. */
    void (*on_output)(void *user, int rank, int fd, const char *bytes, size_t length);
    /* After what the rank wrote. */
    void (*on_exit)(void *user, int rank, int wait_status);
    /* In answer to a roll call. */
    void (*on_frozen)(void *user, int rank);
    /* While it is true, ranks should block on their writes. */
    bool (*is_full)(const void *user);
    void *user;
} audience;

/* It starts out as zeros, but for the first three fields. */
typedef struct squad {
    uv_loop_t *loop;
    const audience *audience;
    struct rlimit file_limit;

    ARRAY(struct squad_member *) members;
    /* How many it has tried to start, forgotten ones included. */
    size_t started;
    processors processors;
    /* Children of this process that are no part of the job. */
    spared outsiders;
} squad;

/* Starts the next rank and returns 0, or fills in `fault` and returns an exit status. */
int squad_start(squad *self, const seat *seat, char **command, bool binds, child_input input,
                roundel_fault *fault);

/* For each child that has been reaped, whether or not it is a rank. */
void squad_note_exit(squad *self, pid_t id, int wait_status);

/* Tells the audience of each rank that is frozen now. */
void squad_call_roll(const squad *self);

/* `with_group` also reaches what it has started, unless that has left its process group. */
void squad_signal_rank(const squad *self, int rank, int number, bool with_group);
void squad_signal_ranks(const squad *self, int number);

/* Reaches the ranks and whatever they have started. */
void squad_signal_everything(const squad *self, int number);

/* Does that to each of the ranks' taps. */
void squad_each_tap(squad *self, void (*action)(tap *));

/* Frees the members whose process and output have ended. Not from within an audience's call. */
void squad_forget_ended(squad *self);

/* Only after the loop has closed. */
void squad_free(squad *self);

#endif
