/* The thread that speaks for an elastic process in its council, from the first group to the last.
 * It answers however busy the trainer is, which is what tells a slow rank from a lost one. */
#ifndef MEMBERSHIP_DELEGATE_H
#define MEMBERSHIP_DELEGATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "bootstrap/rendezvous.h"
#include "council.h"
#include "post.h"

/* All is under the mutex. */
typedef struct delegate {
    pthread_t thread;
    bool has_thread;
    int bell;
    pthread_mutex_t mutex;
    /* After every round of the thread. */
    pthread_cond_t changed;
    bool is_dismissed;

    options options;
    secret secret;
    endpoint_list contacts;
    /* Where the porch opens, once this process is a member. */
    endpoint porch;
    /* It was told that the job is running already. */
    bool is_late;
    /* Its local rank for life: LOCAL_RANK, or else -1 until its first group has formed. */
    int slot;
    /* It speaks for the rank that the launcher started. */
    bool holds_launch;

    council council;
    post post;
    /* Set by the present group when it ends. NULL between groups. */
    const atomic_bool *group_has_ended;
    /* For rank 0 of an epoch that is forming: the others' connections, or -1. */
    int star[MAX_MEMBERS];
    uint64_t star_epoch;
} delegate;

/* doors.c. Opens this process's door, and founds the job or applies to it. `*founders` is how many
 * a founder should wait for, itself included, and 0 for any other. */
roundel_status delegate_start(const roundel_config *config, const options *options, delegate **out,
                              int *founders, roundel_fault *fault);
void delegate_open_porch(delegate *self);

/* delegate.c. delegate_stop() frees it too. */
bool delegate_start_thread(delegate *self);
/* False if another of this process holds it, since a second would join the job as a newcomer. */
bool delegate_claim_launch(delegate *self);
void delegate_stop(delegate *self);

/* Around every use from another thread. They keep the council's time, and let the thread act. */
council *delegate_lock(delegate *self);
void delegate_unlock(delegate *self);
/* Between those two. It returns within a fraction of a second. */
void delegate_wait(delegate *self);

/* What a visitor claims in order to join the star of the present epoch. Never 0. */
int32_t delegate_ticket(const delegate *self);

#endif
