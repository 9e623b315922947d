/* Carries letters between processes' doors. Each connection goes one way, begins with the job's
 * handshake, and is dropped after a moment with whatever it still holds. */
#ifndef MEMBERSHIP_POST_H
#define MEMBERSHIP_POST_H

#include <poll.h>

#include "array.h"
#include "handshake.h"
#include "letter.h"
#include "wire.h"

/* A caller claims 0 as its detail for letters. Any other is for the recipient to judge. */
typedef struct recipient {
    void (*on_letter)(void *user, const letter *letter);
    void (*on_refusal)(void *user, const endpoint *door);
    /* Whether it takes over a connection of that other kind. It then has to answer the handshake.
     */
    bool (*on_visit)(void *user, int socket, const handshake *handshake);
    void *user;
} recipient;

enum {
    /* This process's own door, and the one that it shares with its host's other ranks. */
    LISTENER_DOOR,
    LISTENER_PORCH,
    LISTENER_COUNT
};

/* The owner sets the first three fields, and the rest starts as zeros. */
typedef struct post {
    job_key key;
    recipient recipient;
    /* -1 for none. */
    int listeners[LISTENER_COUNT];

    ARRAY(struct delivery *) deliveries;
    /* Someone has answered with another key. */
    bool has_met_stranger;
    letter opened;
} post;

void post_free(post *self);

/* It never blocks or calls back, and may lose the letter. */
void post_send(post *self, const endpoint *door, const letter *letter);

/* Adds what to wait for. False if memory ran out. */
typedef ARRAY(struct pollfd) watch_list;
bool post_watch(const post *self, watch_list *out);

/* Does all that can be done now. */
void post_serve(post *self);

#endif
