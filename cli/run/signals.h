/* The signals that the launcher passes on, and how a process's end shows to the user. */
#ifndef CLI_RUN_SIGNALS_H
#define CLI_RUN_SIGNALS_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    /* As in a shell, a job that signal N ended exits with this plus N. */
    EXIT_SIGNAL_BASE = 128,
    WATCHED_SIGNAL_COUNT = 9,
    /* The first of the watched signals are those by which users and schedulers speak to a job. */
    JOB_SIGNAL_COUNT = 6
};

/* The forwarded signals, and SIGCHLD. */
extern const int watched_signals[WATCHED_SIGNAL_COUNT];

/* A set of the signals below 32, in the form that /proc has. */
typedef uint32_t signal_mask;

static inline signal_mask signal_mask_of(int number)
{
    return (signal_mask)1 << (number - 1);
}

static inline bool signal_mask_has(signal_mask mask, int number)
{
    return (mask & signal_mask_of(number)) != 0;
}

/* This is true for SIGHUP under nohup, which must stay ignored in every process of the job. */
bool signal_stays_ignored(int number);

/* Returns the watched signals, less one that stays ignored. */
sigset_t signals_to_watch(void);

typedef struct signal_label {
    char string[80];
} signal_label;

/* Returns text such as "signal 9 (Killed)". */
signal_label signal_describe(int number);

/* Returns text such as "exited with status 3" or "was killed by signal 9 (Killed)". */
signal_label exit_describe(int wait_status);

/* Returns the status that a shell would give for it. */
int exit_shell_status(int wait_status);

#endif
