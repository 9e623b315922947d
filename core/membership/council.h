/* One process's part in agreeing on the members of each epoch. It is pure: letters and the time go
 * in, and letters come out.
 *
 * The members of an epoch choose the next by Paxos, which the lowest of them that answers leads. A
 * quorum is more than half of them, or exactly half with rank 0.
 *
 * Fewer will do if all the others are known to have exited. That alone would let a process that was
 * left out go on by itself, once all those that it knew had been replaced. So it needs a lease,
 * which runs only while its group is known to be alive; and those who leave anyone out admit no
 * newcomer until that one's lease must have run out. */
#ifndef MEMBERSHIP_COUNCIL_H
#define MEMBERSHIP_COUNCIL_H

#include "letter.h"

typedef enum council_state {
    COUNCIL_APPLYING,
    /* It is in the epoch, whose group the owner is to form. */
    COUNCIL_FORMING,
    COUNCIL_RUNNING,
    /* Its group has ended, and it wants the next epoch. */
    COUNCIL_SEEKING,
    COUNCIL_DISMISSED
} council_state;

/* What is known of another member. */
typedef struct colleague {
    bool is_dead;
    /* Since when letters to it have gone unanswered, or INFINITY. */
    double silent_since;
    stance stance;
} colleague;

typedef struct applicant {
    person person;
    double heard;
} applicant;

typedef enum council_phase {
    PHASE_NONE,
    PHASE_PREPARING,
    PHASE_PROPOSING
} council_phase;

typedef struct council {
    /* The owner sets these first. */
    person own;
    /* ROUNDEL_TIMEOUT, and how long a member that answers may take to be ready. */
    double timeout;
    double patience;
    /* Where to knock. */
    const endpoint *contacts;
    int contact_count;
    void (*post)(void *user, const endpoint *door, const letter *letter);
    void *user;

    /* The owner keeps these up to date. */
    double now;
    stance stance;

    council_state state;
    /* For an applicant, the latest that it has heard of. */
    membership members;
    uint64_t decreed_under;
    int rank;
    colleague colleagues[MAX_MEMBERS];
    /* Some member has died, or has given up on this epoch. */
    bool is_troubled;
    membership accepted;

    double seeking_since;
    /* How long silence has to last, to count. */
    double grace;
    double next_round;
    int rounds;
    council_phase phase;
    uint64_t ballot;
    uint64_t highest_ballot;
    uint64_t proposed_under;
    membership proposal;

    double last_tick;
    double doubt_until;
    double lease_until;
    double closed_until;

    applicant applicants[MAX_MEMBERS];
    int applicant_count;
    double last_arrival;
    /* For an applicant: when the job last answered, and when a door was last found shut. */
    double last_answer;
    double last_refusal;

    letter draft;
} council;

/* Each starts one that is otherwise zeros. A founder is the one member of epoch 0, and running. */
void council_found(council *self, uint64_t job);
void council_apply(council *self);

void council_hear(council *self, const letter *letter);

/* The kernel there says that no process has that door. */
void council_note_refusal(council *self, const endpoint *door);

/* Call it again within the seconds that it returns. */
double council_tick(council *self, bool group_is_alive);

/* The owner has formed the group, or is done with it. Silence counts sooner after a timeout. */
void council_run(council *self);
void council_seek(council *self, bool after_timeout);

/* Those that the next epoch would admit, if this member were to choose it. */
int council_count_applicants(const council *self);

/* The rest is between council.c and election.c. */
void council_send(council *self, letter_kind kind, const person *to, uint64_t ballot,
                  const membership *enclosure);
void council_ask(council *self, letter_kind kind, int rank);
void council_adopt(council *self, const membership *decreed, uint64_t ballot);
bool council_is_waiting_for(const council *self, const applicant *applicant);
/* Does whatever is due. `is_new_round` is when to repeat the letters. */
void election_advance(council *self, bool is_new_round);

#endif
