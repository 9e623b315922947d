/* One process's part in agreeing on the members of each epoch. It is pure: messages and the time go
 * in, and messages come out.
 *
 * The members of an epoch choose the next by Paxos, which the lowest of them that answers leads. A
 * quorum is more than half of them, or exactly half with rank 0. Fewer will do if all the others
 * are proved to have exited, and the leader holds its lease.
 *
 * A job that may have lost the member of a slot announces itself where a restart would look. */
#ifndef MEMBERSHIP_CONSENSUS_H
#define MEMBERSHIP_CONSENSUS_H

#include "joiners.h"
#include "lease.h"
#include "message.h"

/* Rank 0 announces its job this often, and later ranks ever less, in case it is the one lost. */
#define ANNOUNCEMENT_SECONDS 0.5
#define SLOWEST_ANNOUNCEMENT_SECONDS 2.0

typedef enum consensus_state {
    CONSENSUS_JOINING,
    /* It is in the epoch, whose group the owner is to form. */
    CONSENSUS_FORMING,
    CONSENSUS_RUNNING,
    /* Its group has ended, and it wants the next epoch. */
    CONSENSUS_RECOVERING,
    CONSENSUS_REMOVED
} consensus_state;

/* What is known of another member. */
typedef struct peer {
    bool is_dead;
    /* Since when messages to it have gone unanswered, or INFINITY. */
    double silent_since;
    /* Since when they have been refused, which a firewall may do too, or INFINITY. */
    double refused_since;
    member_status status;
} peer;

typedef enum paxos_phase {
    PHASE_NONE,
    PHASE_PREPARING,
    PHASE_PROPOSING
} paxos_phase;

typedef struct consensus {
    /* The owner sets these first. */
    node own;
    /* ROUNDEL_TIMEOUT, and how long a member that answers may take to be ready. */
    double timeout;
    double ready_timeout;
    /* Where to ask to join. It may change. All have one port, which members share on every host. */
    const endpoint_list *contacts;
    /* It has RANK 0, and so creates the job if there is none. */
    bool is_creator;
    void (*send)(void *user, const endpoint *to, const membership_message *message);
    void *user;

    /* The owner keeps these up to date. */
    double now;
    member_status status;

    double began;
    consensus_state state;
    /* While it is joining, these are the latest that it has heard of. */
    membership members;
    uint64_t decided_under;
    int rank;
    peer peers[MAX_MEMBERS];
    /* Some member has died, or has given up on this epoch. */
    bool is_epoch_over;
    membership accepted;

    double recovering_since;
    /* How long silence has to last, to count. */
    double grace;
    double next_round;
    int rounds;
    paxos_phase phase;
    uint64_t ballot;
    uint64_t highest_ballot;
    uint64_t proposed_under;
    membership proposal;

    lease lease;
    joiners joiners;
    /* After an eviction, nobody is admitted until the evicted one's lease must have run out. */
    double admits_from;

    /* While it is joining: when anyone last answered, when that was a member of a job, and when a
     * connection was last refused. */
    double last_answer;
    double job_heard_at;
    double last_refusal;
    bool has_been_answered;
    /* What that member said of its group. */
    bool is_job_healthy;

    double next_announcement;
    unsigned announcements;

    membership_message draft;
} consensus;

/* Starts one that is otherwise zeros. */
void consensus_join(consensus *self);

/* For one that is joining. It becomes the one member of epoch 0, and admits those who have asked.
 */
void consensus_create_job(consensus *self, uint64_t job);

void consensus_receive(consensus *self, const membership_message *message);

/* A connection to that address was refused. Only on this host does that prove an exit. */
void consensus_note_refusal(consensus *self, const endpoint *address);
void consensus_note_exit(consensus *self, int rank);

/* Whether it has a use for proof of the other members' exits. */
static inline bool consensus_watches_exits(const consensus *self)
{
    return self->rank >= 0 && self->members.count <= MAX_WATCHING_MEMBERS;
}

/* Call it again within the seconds that it returns. */
double consensus_tick(consensus *self, bool group_is_alive);

/* The owner has formed the group, or is done with it. Silence counts sooner after a timeout. */
void consensus_run(consensus *self);
void consensus_recover(consensus *self, bool after_timeout);

/* Whether the running group should end: this member is leaving, the job is superseded, or this is
 * rank 0 and the next epoch would admit someone. */
bool consensus_wants_change(const consensus *self);

/* Whether it sends anything to its contacts now. */
bool consensus_uses_contacts(const consensus *self);

#endif
