/* Proof that a member on another host has exited. A refused connection is none, since a firewall
 * answers in the same way. So each member keeps a connection to each of those, which carries
 * nothing. Only the kernel of a process that has gone ends it in order, and whatever else ends it
 * resets it. Nothing here blocks. */
#ifndef MEMBERSHIP_EXIT_WATCH_H
#define MEMBERSHIP_EXIT_WATCH_H

#include "messenger.h"

enum {
    /* What a caller claims as its detail. Its first extra is the id of the one that it watches. */
    EXIT_WATCH_CLAIM = -1
};

/* All zeros is empty. */
typedef struct exit_watch {
    ARRAY(struct watched *) watched;
    /* The connections by which others watch this process. */
    ARRAY(net_stream) held;
} exit_watch;

/* To the others, this process has then exited. */
void exit_watch_close(exit_watch *self);

/* Does all that can be done now. `members` is NULL while there are none to watch. `key` outlives
 * it.
 */
void exit_watch_update(exit_watch *self, const membership *members, const node *own,
                       const job_key *key);

bool exit_watch_has_exited(const exit_watch *self, uint64_t id);

/* For a proven caller with that claim. */
void exit_watch_accept(exit_watch *self, incoming *caller, const node *own);

/* Adds what to wait for. False if memory ran out. */
bool exit_watch_list(const exit_watch *self, poll_list *out);

#endif
