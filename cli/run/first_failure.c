#include "first_failure.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "signals.h"

/* A crash counts as this much earlier, to cover the time that a wrapper script takes to pass on its
 * program's death. */
static const double crash_lead_seconds = 0.25;

/* The library's errors name the rank that was lost, and programs print them on their way out. */
static bool names_failed_peer(const rank_exit *exits, int size, int rank)
{
    static const char marker[] = "rank ";

    for (const char *at = exits[rank].stderr_tail; (at = strstr(at, marker));) {
        at += strlen(marker);
        if (!isdigit((unsigned char)*at))
            continue;

        long named = strtol(at, NULL, 10);
        if (named != rank && named < size && exits[named].is_failure)
            return true;
    }
    return false;
}

/* SIGABRT and SIGPIPE do not count, since those are ways of reacting to a lost peer. */
static bool crashed(int wait_status)
{
    int number = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status)
                                          : WEXITSTATUS(wait_status) - EXIT_SIGNAL_BASE;

    return number > 0 && number < SIGRTMIN && number != SIGABRT && number != SIGPIPE;
}

int first_failure(const rank_exit *exits, int size)
{
    int first = -1;
    bool first_names_peer = false;
    double first_time = 0;

    for (int rank = 0; rank < size; rank++) {
        if (!exits[rank].is_failure)
            continue;

        bool has_crashed = crashed(exits[rank].wait_status);
        bool names_peer = !has_crashed && names_failed_peer(exits, size, rank);
        double time = exits[rank].time - (has_crashed ? crash_lead_seconds : 0);
        bool is_earlier = names_peer == first_names_peer && time < first_time;
        if (first < 0 || is_earlier || (first_names_peer && !names_peer)) {
            first = rank;
            first_names_peer = names_peer;
            first_time = time;
        }
    }
    return first;
}
