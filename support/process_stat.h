/* What /proc/ID/stat says about a process. */
#ifndef SUPPORT_PROCESS_STAT_H
#define SUPPORT_PROCESS_STAT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* In a PID namespace that has not mounted its own /proc, getpid() would name another process. */
enum {
    PROCESS_SELF = 0
};

typedef struct process_stat {
    char name[32];
    /* A letter of proc(5), such as Z for a zombie. */
    char state;
    pid_t parent;
    pid_t group;
    pid_t session;
    /* Seconds on CLOCK_BOOTTIME. */
    double started_at;
    /* Sets of the signals below 32, in which signal 1 is the lowest bit. */
    uint32_t blocked;
    uint32_t ignored;
    uint32_t caught;
} process_stat;

/* False if the process has gone, or /proc cannot tell. `out` is then all zeros. */
bool process_stat_read(pid_t id, process_stat *out);

#endif
