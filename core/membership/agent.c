#include "agent.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "bootstrap/leftovers.h"
#include "clock.h"
#include "creation.h"
#include "descriptor.h"
#include "diagnosis.h"
#include "dialer.h"
#include "exit_watch.h"
#include "hash.h"
#include "messenger.h"
#include "shared_port.h"
#include "slots.h"
#include "thread.h"

/* All were ready when the epoch was chosen, so whoever takes longer is in trouble. */
static const double star_seconds = 3;
static const double redial_seconds = 0.005;

/* The launcher's variables describe one rank, and a second agent that read them would join the job
 * as a newcomer. */
static atomic_bool launch_is_held;

struct agent {
    /* These never change once the thread runs. */
    options options;
    agent_config config;
    bool holds_launch;
    pthread_t thread;
    bool has_thread;
    int wake_fd;

    /* The rest is under the mutex. */
    pthread_mutex_t mutex;
    /* It is signalled after every round of the thread. */
    pthread_cond_t changed;
    bool is_stopping;
    consensus consensus;
    messenger *messenger;
    exit_watch exit_watch;
    contacts contacts;
    shared_port shared_port;
    /* The id of the job that it may create. */
    uint64_t job;
    double leftovers_began_by;
    int local_rank;
    /* The present group sets it when it ends. NULL between groups. */
    const atomic_bool *group_has_ended;
    /* On rank 0 of an epoch that is forming: the connections so far. The epoch is 0 without any. */
    star star;
    uint64_t star_epoch;
};

/* Unlike clock_now(), it goes on while the machine sleeps, as other members' leases do. */
static double lease_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* What a member claims in order to join the star of this epoch. It is never 0. */
static int32_t epoch_token(const membership *members)
{
    uint64_t hash = hash_word(hash_word(members->job, 0), members->epoch);

    for (int rank = 0; rank < members->count; rank++)
        hash = hash_word(hash, members->nodes[rank].id);
    return (int32_t)(hash >> 33 | 1);
}

/* The thread */

static void drop_star(agent *self)
{
    star_close(&self->star);
    self->star = (star){0};
    self->star_epoch = 0;
}

/* False if memory ran out. */
static bool prepare_star(agent *self)
{
    const membership *members = &self->consensus.members;

    if (self->star_epoch == members->epoch)
        return true;
    drop_star(self);
    if (!star_init(&self->star, 0, members->count, &self->options))
        return false;
    self->star_epoch = members->epoch;
    return true;
}

static void admit_to_star(agent *self, incoming *caller)
{
    const consensus *state = &self->consensus;
    claims claimed = incoming_claims(caller);

    if (state->state == CONSENSUS_FORMING && state->rank == 0 &&
        claimed.detail == epoch_token(&state->members) && claimed.rank >= 1 &&
        claimed.rank < state->members.count && prepare_star(self) &&
        incoming_answer(caller, (claims){0}))
        star_attach(&self->star, claimed.rank, net_stream_take(&caller->stream));
}

static void on_other_caller(void *user, incoming *caller)
{
    agent *self = user;

    if (incoming_claims(caller).detail == EXIT_WATCH_CLAIM)
        exit_watch_accept(&self->exit_watch, caller, &self->consensus.own);
    else
        admit_to_star(self, caller);
}

static void on_message(void *user, const membership_message *message)
{
    consensus_receive(&((agent *)user)->consensus, message);
}

static void on_refusal(void *user, const endpoint *address)
{
    consensus_note_refusal(&((agent *)user)->consensus, address);
}

static void send_message(void *user, const endpoint *to, const membership_message *message)
{
    messenger_send(((agent *)user)->messenger, to, message);
}

static creation_rules rules_of(const agent *self)
{
    return (creation_rules){.size = self->config.first_size,
                            .min_ranks = self->options.min_ranks,
                            .listening_since = self->shared_port.listening_since,
                            .is_first_start = !node_has_slot(&self->config.own) ||
                                              self->shared_port.rules_out_job,
                            .leftovers_began_by = self->leftovers_began_by};
}

static void create_job_if_due(agent *self)
{
    consensus *state = &self->consensus;
    creation_rules rules = rules_of(self);

    if (state->is_creator && state->state == CONSENSUS_JOINING && creation_is_due(state, &rules))
        consensus_create_job(state, self->job);
}

static void watch_exits(agent *self)
{
    consensus *state = &self->consensus;
    const membership *members = &state->members;

    exit_watch_update(&self->exit_watch, consensus_watches_exits(state) ? members : NULL,
                      &state->own, &self->config.secret.key);
    for (int rank = 0; consensus_watches_exits(state) && rank < members->count; rank++) {
        if (!state->peers[rank].is_dead &&
            exit_watch_has_exited(&self->exit_watch, members->nodes[rank].id))
            consensus_note_exit(state, rank);
    }
}

/* Returns how long it may sleep. A refusal that the tick meets is heard in the same round. */
static double do_round(agent *self)
{
    consensus *state = &self->consensus;

    state->now = lease_clock();
    if (consensus_uses_contacts(state))
        contacts_refresh(&self->contacts);
    messenger_serve(self->messenger);
    create_job_if_due(self);

    double seconds =
        consensus_tick(state, self->group_has_ended != NULL && !*self->group_has_ended);
    messenger_serve(self->messenger);
    watch_exits(self);
    if (state->state != CONSENSUS_FORMING)
        drop_star(self);
    shared_port_update(&self->shared_port, state, self->messenger);
    pthread_cond_broadcast(&self->changed);
    return state->state == CONSENSUS_RECOVERING ? MIN(seconds, state->next_round - state->now)
                                                : seconds;
}

static void *run_thread(void *argument)
{
    agent *self = argument;
    poll_list watched = {0};
    eventfd_t wakes;

    pthread_setname_np(pthread_self(), "roundel-agent");
    pthread_mutex_lock(&self->mutex);
    while (!self->is_stopping) {
        double seconds = do_round(self);

        /* Whatever there is no memory to watch is still served at the next round. */
        watched.count = 0;
        (void)(array_push(&watched, (struct pollfd){self->wake_fd, POLLIN, 0}) &&
               messenger_watch(self->messenger, &watched) &&
               exit_watch_list(&self->exit_watch, &watched));
        pthread_mutex_unlock(&self->mutex);
        (void)poll(watched.items, watched.count, clock_milliseconds_until(clock_now() + seconds));
        (void)eventfd_read(self->wake_fd, &wakes);
        pthread_mutex_lock(&self->mutex);
    }
    pthread_mutex_unlock(&self->mutex);
    free(watched.items);
    return NULL;
}

/* The trainer's side of the mutex. These keep the time of consensus, and let the thread act. */

static consensus *lock(agent *self)
{
    pthread_mutex_lock(&self->mutex);
    self->consensus.now = lease_clock();
    return &self->consensus;
}

static void unlock(agent *self)
{
    bool has_work = self->is_stopping || self->consensus.state != CONSENSUS_RUNNING;

    pthread_mutex_unlock(&self->mutex);
    if (has_work)
        (void)eventfd_write(self->wake_fd, 1);
}

/* It returns within a fraction of a second. */
static void await_round(agent *self)
{
    pthread_cond_wait(&self->changed, &self->mutex);
    self->consensus.now = lease_clock();
}

/* Starting and stopping */

static roundel_status start_consensus(agent *self, roundel_fault *fault)
{
    const agent_config *config = &self->config;
    consensus *state = &self->consensus;
    endpoint address = config->own.address;
    uint64_t ids[2];

    self->messenger = messenger_new(
        &config->secret.key, (messenger_callbacks){on_message, on_refusal, on_other_caller, self});
    if (self->messenger == NULL ||
        !messenger_listen(self->messenger, endpoint_listen_within(&address, self->options.ports)))
        return fail_errno(fault, "cannot listen on %s", endpoint_host(&address).string);
    if (!fill_randomly(ids, sizeof ids))
        return fail_errno(fault, "cannot get random bytes");

    self->job = ids[1] | 1;
    state->own = config->own;
    state->own.id = ids[0] | 1;
    state->own.address = address;
    state->is_creator = config->first_size > 0;
    state->timeout = self->options.timeout;
    state->ready_timeout = self->options.start_timeout;
    state->contacts = &self->contacts.found;
    state->send = send_message;
    state->user = self;
    state->now = lease_clock();
    consensus_join(state);
    self->leftovers_began_by = state->now - leftovers_have_waited();
    self->shared_port = shared_port_at(&config->shared_hosts, config->shared_port, state->now);
    return ROUNDEL_OK;
}

static roundel_status start(agent *self, const roundel_config *config, roundel_fault *fault)
{
    self->holds_launch = config->size == 0 && !atomic_exchange(&launch_is_held, true);
    if (config->size == 0 && !self->holds_launch)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "this process is in the elastic job already; give a further group a rank and a "
                    "size of its own");
    if (agent_config_read(&self->config, &self->contacts, config, &self->options, fault) !=
            ROUNDEL_OK ||
        start_consensus(self, fault) != ROUNDEL_OK)
        return fault->status;

    self->local_rank = self->config.local_rank;
    self->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->has_thread = self->wake_fd >= 0 && thread_start(&self->thread, run_thread, self);
    if (!self->has_thread)
        return fail_errno(fault, "cannot start a thread");
    if (self->config.first_size > 0)
        options_warn_of_typos(&self->options);
    return ROUNDEL_OK;
}

roundel_status agent_start(const roundel_config *config, const options *options, agent **out,
                           roundel_fault *fault)
{
    agent *self = calloc(1, sizeof *self);

    if (self == NULL)
        return fail_no_memory(fault);
    self->options = *options;
    self->wake_fd = -1;
    self->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    cond_init_monotonic(&self->changed);

    roundel_status status = start(self, config, fault);
    if (status == ROUNDEL_OK)
        *out = self;
    else
        agent_stop(self);
    return status;
}

void agent_stop(agent *self)
{
    if (self == NULL)
        return;
    if (self->has_thread) {
        lock(self);
        self->is_stopping = true;
        unlock(self);
        pthread_join(self->thread, NULL);
    }
    drop_star(self);
    messenger_free(self->messenger);
    exit_watch_close(&self->exit_watch);
    contacts_close(&self->contacts);
    descriptor_close(&self->wake_fd);
    pthread_cond_destroy(&self->changed);
    if (self->holds_launch)
        atomic_store(&launch_is_held, false);
    free(self);
}

const options *agent_options(const agent *self)
{
    return &self->options;
}

/* Forming a group */

static roundel_status check_joining(const agent *self, diagnosis *wait, roundel_fault *fault)
{
    errno = self->shared_port.error;
    if (self->consensus.is_creator && errno != 0 && !creation_knows_of_job(&self->consensus))
        return fail_errno(fault, "rank 0 cannot listen on port %d (MASTER_PORT)",
                          self->config.shared_port);
    return diagnose_joining(wait, messenger_has_met_other_key(self->messenger), fault);
}

roundel_status agent_await_epoch(agent *self, uint64_t *epoch, roundel_fault *fault)
{
    const consensus *state = lock(self);
    roundel_status status = ROUNDEL_OK;
    diagnosis wait = diagnosis_begin(state, &self->config, &self->options);

    while (status == ROUNDEL_OK && state->state != CONSENSUS_FORMING) {
        if (state->state == CONSENSUS_REMOVED)
            status = diagnose_removal(state, fault);
        else if (state->state == CONSENSUS_JOINING)
            status = check_joining(self, &wait, fault);
        else
            status = diagnose_recovery(&wait, fault);
        if (status == ROUNDEL_OK)
            await_round(self);
    }
    if (status == ROUNDEL_OK)
        diagnose_epoch(&wait);
    *epoch = state->members.epoch;
    unlock(self);
    return status;
}

/* The next four are called with the mutex held. */

static bool may_still_form(const agent *self, uint64_t epoch, double deadline)
{
    const consensus *state = &self->consensus;

    return state->state == CONSENSUS_FORMING && state->members.epoch == epoch &&
           !state->is_epoch_over && clock_now() < deadline;
}

static bool has_whole_star(const agent *self, uint64_t epoch)
{
    bool is_whole = self->star_epoch == epoch;

    for (int rank = 1; is_whole && rank < self->star.size; rank++)
        is_whole = star_has(&self->star, rank);
    return is_whole;
}

static bool gather_star(agent *self, star *out, double deadline)
{
    uint64_t epoch = self->consensus.members.epoch;

    if (!prepare_star(self))
        return false;
    while (!has_whole_star(self, epoch)) {
        if (!may_still_form(self, epoch, deadline))
            return false;
        await_round(self);
    }
    *out = self->star;
    self->star = (star){0};
    self->star_epoch = 0;
    return true;
}

/* It keeps dialling, since rank 0 may not have heard of the epoch yet. */
static bool dial_rank_0(agent *self, star *out, double deadline)
{
    const membership *members = &self->consensus.members;
    uint64_t epoch = members->epoch;
    endpoint address = members->nodes[0].address;
    claims own = {self->consensus.rank, .detail = epoch_token(members)};
    dialer dialer;

    if (!star_init(out, own.rank, members->count, &self->options))
        return false;
    while (!star_has(out, 0) && may_still_form(self, epoch, deadline)) {
        double seconds = (deadline - clock_now()) / 2;

        unlock(self);
        if (dialer_start(&dialer, &address, &self->config.secret.key, 0, own) &&
            dialer_finish(&dialer, seconds, seconds) == HANDSHAKE_PROVEN)
            star_attach(out, 0, net_stream_take(&dialer.stream));
        else
            clock_sleep(redial_seconds);
        net_stream_close(&dialer.stream);
        lock(self);
    }
    return star_has(out, 0);
}

roundel_status agent_open_rendezvous(agent *self, rendezvous *out, roundel_fault *fault)
{
    double deadline = clock_now() + MAX(star_seconds, self->options.timeout / 10);
    const consensus *state = lock(self);
    roundel_status status = ROUNDEL_OK;
    star formed = {0};

    if (state->state != CONSENSUS_FORMING)
        status = fail(fault, ROUNDEL_ERROR_PEER_LOST, "the epoch is over already");
    else if (state->rank == 0 ? !gather_star(self, &formed, deadline)
                              : !dial_rank_0(self, &formed, deadline))
        status =
            fail(fault, ROUNDEL_ERROR_PEER_LOST, "a rank was lost while the group was forming");
    unlock(self);

    if (status == ROUNDEL_OK)
        *out = rendezvous_over(formed, &self->config.secret.key);
    else
        star_close(&formed);
    return status;
}

/* A process chooses its device once, so a newcomer has to get the number that has come free. */
int agent_keep_local_rank(agent *self, int first)
{
    if (self->local_rank < 0)
        self->local_rank = first;
    return self->local_rank;
}

/* While a group runs */

void agent_run(agent *self, const atomic_bool *has_ended, double timeout)
{
    consensus *state = lock(self);

    consensus_run(state);
    state->timeout = timeout;
    self->group_has_ended = has_ended;
    unlock(self);
}

void agent_recover(agent *self, bool after_timeout)
{
    consensus_recover(lock(self), after_timeout);
    self->group_has_ended = NULL;
    unlock(self);
}

double agent_admits_in(agent *self)
{
    const consensus *state = lock(self);
    double seconds = state->admits_from - state->now;

    unlock(self);
    return seconds;
}

void agent_note_commit(agent *self, uint64_t epoch, bool is_leaving)
{
    member_status *own = &lock(self)->status;

    member_status_note_commit(own, epoch);
    own->is_leaving |= is_leaving;
    unlock(self);
}

bool agent_wants_change(agent *self)
{
    bool wants = consensus_wants_change(lock(self));

    unlock(self);
    return wants;
}
