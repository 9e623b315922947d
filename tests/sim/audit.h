/* The promises that a job must keep, checked against the player's record. */
#ifndef SIM_AUDIT_H
#define SIM_AUDIT_H

#include "player.h"

/* As they happen. The first takes a ticket whose data has begun to move. */
void audit_start(void *started);
void audit_completion(ticket *own, roundel_status status, const char *message);

/* Once the job has come to rest, and again once every rank has shut down. */
void audit_rest(player *self);
void audit_departure(const player *self);

#endif
