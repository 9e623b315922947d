#include "delegate.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "clock.h"
#include "descriptor.h"
#include "hash.h"
#include "macros.h"
#include "thread.h"

static atomic_bool launch_is_held;

/* Unlike clock_now(), it goes on while the machine sleeps, as other members' leases do. */
static double lease_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int32_t delegate_ticket(const delegate *self)
{
    const membership *members = &self->council.members;
    uint64_t hash = hash_word(hash_word(members->job, 0), members->epoch);

    for (int rank = 0; rank < members->count; rank++)
        hash = hash_word(hash, members->people[rank].id);
    return (int32_t)(hash >> 33 | 1);
}

static void close_star(delegate *self)
{
    for (int rank = 0; rank < MAX_MEMBERS; rank++)
        descriptor_close(&self->star[rank]);
}

static bool on_visit(void *user, int socket, const handshake *handshake)
{
    delegate *self = user;
    const council *council = &self->council;
    claims claimed = handshake->heard.claims;

    if (council->state != COUNCIL_FORMING || council->rank != 0 ||
        claimed.detail != delegate_ticket(self) || claimed.rank < 1 ||
        claimed.rank >= council->members.count || !handshake_answer(handshake, socket, (claims){0}))
        return false;
    if (self->star_epoch != council->members.epoch)
        close_star(self);
    self->star_epoch = council->members.epoch;
    descriptor_close(&self->star[claimed.rank]);
    self->star[claimed.rank] = socket;
    return true;
}

static void on_letter(void *user, const letter *letter)
{
    council_hear(&((delegate *)user)->council, letter);
}

static void on_refusal(void *user, const endpoint *door)
{
    council_note_refusal(&((delegate *)user)->council, door);
}

static void send_letter(void *user, const endpoint *door, const letter *letter)
{
    post_send(&((delegate *)user)->post, door, letter);
}

/* Returns how long it may sleep. A refusal that the tick meets is heard in the same round. */
static double do_round(delegate *self)
{
    council *council = &self->council;

    council->now = lease_clock();
    post_serve(&self->post);

    double seconds =
        council_tick(council, self->group_has_ended != NULL && !*self->group_has_ended);
    post_serve(&self->post);
    if (council->state != COUNCIL_FORMING && self->star_epoch != 0) {
        close_star(self);
        self->star_epoch = 0;
    }
    if (council->rank >= 0)
        delegate_open_porch(self);
    pthread_cond_broadcast(&self->changed);
    return council->state == COUNCIL_SEEKING ? MIN(seconds, council->next_round - council->now)
                                             : seconds;
}

static void *work(void *argument)
{
    delegate *self = argument;
    watch_list watched = {0};
    eventfd_t rings;

    pthread_setname_np(pthread_self(), "roundel-council");
    pthread_mutex_lock(&self->mutex);
    while (!self->is_dismissed) {
        double seconds = do_round(self);

        /* Whatever there is no memory to watch is still served at the next round. */
        watched.count = 0;
        (void)(array_push(&watched, (struct pollfd){self->bell, POLLIN, 0}) &&
               post_watch(&self->post, &watched));
        pthread_mutex_unlock(&self->mutex);
        (void)poll(watched.items, watched.count, clock_milliseconds_until(clock_now() + seconds));
        (void)eventfd_read(self->bell, &rings);
        pthread_mutex_lock(&self->mutex);
    }
    pthread_mutex_unlock(&self->mutex);
    free(watched.items);
    return NULL;
}

bool delegate_start_thread(delegate *self)
{
    self->council.post = send_letter;
    self->council.user = self;
    self->post.recipient = (recipient){on_letter, on_refusal, on_visit, self};
    self->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->has_thread = self->bell >= 0 && thread_start(&self->thread, work, self);
    return self->has_thread;
}

bool delegate_claim_launch(delegate *self)
{
    self->holds_launch = !atomic_exchange(&launch_is_held, true);
    return self->holds_launch;
}

void delegate_stop(delegate *self)
{
    if (self->has_thread) {
        delegate_lock(self);
        self->is_dismissed = true;
        delegate_unlock(self);
        pthread_join(self->thread, NULL);
    }
    close_star(self);
    post_free(&self->post);
    descriptor_close(&self->bell);
    pthread_cond_destroy(&self->changed);
    if (self->holds_launch)
        atomic_store(&launch_is_held, false);
    free(self);
}

council *delegate_lock(delegate *self)
{
    pthread_mutex_lock(&self->mutex);
    self->council.now = lease_clock();
    return &self->council;
}

void delegate_unlock(delegate *self)
{
    bool has_work = self->is_dismissed || self->council.state != COUNCIL_RUNNING;

    pthread_mutex_unlock(&self->mutex);
    if (has_work && self->bell >= 0)
        (void)eventfd_write(self->bell, 1);
}

void delegate_wait(delegate *self)
{
    pthread_cond_wait(&self->changed, &self->mutex);
    self->council.now = lease_clock();
}
