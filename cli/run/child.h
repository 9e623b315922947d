/* Starts one process with its output on pipes.
 *
 * uv_spawn() cannot tie a child's life to its parent's, and its own reaping would fight the
 * supervisor's, which has adopted processes to collect as well. */
#ifndef CLI_RUN_CHILD_H
#define CLI_RUN_CHILD_H

#include <sched.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "fault.h"

typedef enum child_input {
    INPUT_NONE,
    INPUT_INHERITED,
    INPUT_PIPE
} child_input;

typedef struct child_options {
    char **command;
    child_input input;
    const cpu_set_t *cores; /* NULL for the caller's. */
    struct rlimit file_limit;
    /* The child is to outlive a signal that a scheduler sends to every process of the job. */
    bool ignores_job_signals;
} child_options;

typedef struct child {
    pid_t id;       /* Also its process group. */
    int stdin_pipe; /* -1 unless the input is INPUT_PIPE. */
    int stdout_pipe;
    int stderr_pipe;
} child;

/* Returns 0 once the command is running, and the pipes are then the caller's. Otherwise it fills in
 * `fault` and returns the exit status that a shell would give. */
int child_spawn(const child_options *options, child *out, roundel_fault *fault);

/* Raises this process's limit, because each child costs descriptors. Children should get
 * `original`, which is the limit that the user set. */
roundel_status raise_file_limit(struct rlimit *original, roundel_fault *fault);

#endif
