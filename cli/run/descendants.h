/* Finds processes by ancestry, which unlike a process group or a session they cannot leave, so long
 * as the caller is a subreaper. */
#ifndef CLI_RUN_DESCENDANTS_H
#define CLI_RUN_DESCENDANTS_H

#include <sys/types.h>

/* A process can fork between being found and being killed, so killing takes rounds. Whatever
 * outlasts them all is stuck in the kernel, or is not ours to kill. */
enum {
    KILL_ROUNDS = 200,
    KILL_ROUND_MILLISECONDS = 50
};

/* Signals the caller's living descendants, but for those in `spared_session` and theirs; -1 spares
 * none. Returns how many there were, or -1 if /proc cannot tell. */
int descendants_signal(int number, pid_t spared_session);

#endif
