/* Carries membership messages between processes. Each connection goes one way, and is dropped after
 * a moment with whatever it still holds. Nothing here blocks. */
#ifndef MEMBERSHIP_MESSENGER_H
#define MEMBERSHIP_MESSENGER_H

#include <poll.h>

#include "acceptor.h"
#include "array.h"
#include "message.h"

typedef struct messenger messenger;

/* They run within messenger_serve(), and may send. */
typedef struct messenger_callbacks {
    void (*on_message)(void *user, const membership_message *message);
    void (*on_refusal)(void *user, const endpoint *address);
    /* A caller that brings messages claims 0 as its detail. This gets every other proven one. */
    void (*on_other_caller)(void *user, incoming *caller);
    void *user;
} messenger_callbacks;

/* `key` outlives it. NULL means that errno says why. */
messenger *messenger_new(const job_key *key, messenger_callbacks callbacks);
/* NULL is ignored. */
void messenger_free(messenger *self);

/* As the acceptor's. */
bool messenger_listen(messenger *self, int listener);
void messenger_stop_listening(messenger *self, int listener);

/* It never calls back, and may lose the message. */
void messenger_send(messenger *self, const endpoint *to, const membership_message *message);

/* Adds what to wait for. False if memory ran out. */
typedef ARRAY(struct pollfd) poll_list;
bool messenger_watch(const messenger *self, poll_list *out);

/* Does all that can be done now. */
void messenger_serve(messenger *self);

/* Whether a process that was dialled has answered with another key. */
bool messenger_has_met_other_key(const messenger *self);

#endif
