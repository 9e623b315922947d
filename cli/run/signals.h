/* The signals that the launcher passes on, and how a process's end shows to the user. */
#ifndef CLI_RUN_SIGNALS_H
#define CLI_RUN_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

enum {
    /* As in a shell, a job that signal N ended exits with this plus N. */
    EXIT_SIGNAL_BASE = 128,
    WATCHED_SIGNAL_COUNT = 9
};

/* The forwarded signals, and SIGCHLD. */
extern const int watched_signals[WATCHED_SIGNAL_COUNT];

/* True for SIGHUP under nohup, which must stay ignored in every process of the job. */
bool signal_stays_ignored(int number);

/* The watched signals, less one that stays ignored. */
sigset_t signals_to_watch(void);

typedef struct signal_label {
    char string[80];
} signal_label;

/* "signal 9 (Killed)" */
signal_label signal_describe(int number);

/* "exited with status 3", or "was killed by signal 9 (Killed)" */
signal_label ending_describe(int wait_status);

/* What a shell would give for it. */
int ending_exit_status(int wait_status);

#endif
