#include "signals.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "text.h"

const int watched_signals[WATCHED_SIGNAL_COUNT] = {
    SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGCHLD,
};

bool signal_stays_ignored(int number)
{
    struct sigaction action;

    return number == SIGHUP && sigaction(number, NULL, &action) == 0 &&
           action.sa_handler == SIG_IGN;
}

sigset_t signals_to_watch(void)
{
    sigset_t set;

    sigemptyset(&set);
    for (int i = 0; i < WATCHED_SIGNAL_COUNT; i++)
        if (!signal_stays_ignored(watched_signals[i]))
            sigaddset(&set, watched_signals[i]);
    return set;
}

signal_label signal_describe(int number)
{
    signal_label label;

    snprintf(label.string, sizeof label.string, "signal %d (%s)", number, strsignal(number));
    return label;
}

signal_label exit_describe(int wait_status)
{
    signal_label label;
    text out = TEXT_IN(label.string);

    if (WIFEXITED(wait_status))
        text_add(&out, "exited with status %d", WEXITSTATUS(wait_status));
    else
        text_add(&out, "was killed by %s", signal_describe(WTERMSIG(wait_status)).string);
    return label;
}

int exit_shell_status(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                  : EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}
