/* What /proc says about this host's processes. Any of them may have changed or gone since. */
#ifndef CLI_RUN_PROCESSES_H
#define CLI_RUN_PROCESSES_H

#include <stdbool.h>
#include <sys/types.h>

#include "array.h"
#include "signals.h"

typedef struct process {
    pid_t id;
    pid_t parent;
    pid_t group;
    pid_t session;
    bool is_zombie;
    bool is_stopped;
    signal_mask blocked;
    signal_mask ignored;
    signal_mask caught;
} process;

typedef ARRAY(process) process_list;
typedef ARRAY(pid_t) id_list;

/* Adds every process. Returns false if /proc cannot tell. Free the items whatever the result. */
bool process_list_read(process_list *list);

/* Returns NULL if the list has no such process. */
const process *process_list_find(const process_list *list, pid_t id);

bool id_list_has(const id_list *list, pid_t id);

/* Whether it has a handler for the signal, or has arranged to wait for it. */
bool process_handles(const process *self, int number);

/* These return false if /proc cannot tell. A pipe that is the caller's own input does not count. */
bool process_is_shell(const process *self);
bool process_waits_for_child(const process *self);
bool process_reads_pipe(const process *self);

/* For one that reads a pipe: whether nothing can write to that any more. */
bool process_input_has_ended(const process *self);

#endif
