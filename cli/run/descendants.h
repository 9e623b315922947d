/* Finds processes by ancestry, which unlike a process group or a session they cannot leave, so long
 * as the caller is a subreaper. */
#ifndef CLI_RUN_DESCENDANTS_H
#define CLI_RUN_DESCENDANTS_H

#include <signal.h>

#include "processes.h"

/* A process can fork between being found and being killed, so killing takes rounds. Whatever
 * outlasts them all is stuck in the kernel, or is not ours to kill. */
enum {
    KILL_ROUNDS = 200,
    KILL_ROUND_MILLISECONDS = 50
};

/* In place of a signal: SIGCONT, for stopped processes only. Sent to any other, it would cancel
 * the SIGSTOP of a tracer that attaches, as LeakSanitizer's does at exit, and both would hang. */
enum {
    WAKE_STOPPED = NSIG
};

/* The processes to leave alone: those of a session, if it is not 0, and those with these ids. */
typedef struct exclusions {
    pid_t session;
    id_list ids;
} exclusions;

/* Signals the caller's living descendants, except the excluded ones and theirs. Returns how many
 * there were, or -1 if /proc cannot tell. */
int descendants_signal(int number, const exclusions *excluded);

/* Signals `top` if it handles that signal, and otherwise its nearest descendants that do, as with a
 * script around a trainer. Returns false if there is none. */
bool descendants_signal_handlers(const process_list *list, const process *top, int number);

/* Whether that process is stopped, or has children and all of them are frozen, as with a shell
 * around a stopped program. Returns false if /proc cannot tell. */
bool descendant_is_frozen(pid_t id);

#endif
