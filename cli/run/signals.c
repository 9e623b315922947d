#include "signals.h"

#include <stdio.h>
#include <string.h>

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
