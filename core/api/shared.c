#include "shared.h"

#include "elastic.h"
#include "error.h"
#include "structs.h"

typedef struct set_place {
    int id;
    int rank;
    int size;
} set_place;

/* The only state of the library that belongs to the process and not to a group. */
static struct {
    /* Held while a group forms, which can take minutes. */
    pthread_mutex_t starting;
    /* Held briefly, for the rest. */
    pthread_mutex_t mutex;
    roundel_group *group;
    bool is_recovering;
    roundel_place place;
    ARRAY(set_place) sets;
} shared = {.starting = PTHREAD_MUTEX_INITIALIZER, .mutex = PTHREAD_MUTEX_INITIALIZER};

static void lock(void)
{
    pthread_mutex_lock(&shared.mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&shared.mutex);
}

roundel_status report_not_started(void)
{
    report_misuse("Roundel is not running in this process; call init() first");
    return ROUNDEL_ERROR_NOT_STARTED;
}

roundel_group *shared_borrow(void)
{
    lock();
    roundel_group *group = shared.group;
    if (group != NULL)
        group_retain(group);
    unlock();
    return group;
}

static roundel_place place_in(const roundel_group *group)
{
    const team *all = &group->engine.everyone;
    const local_place *local = &group->job.local;

    return (roundel_place){.rank = all->rank,
                           .size = all->size,
                           .local_rank = group->local_rank,
                           .local_size = local->size,
                           .cross_rank = local->cross_rank,
                           .cross_size = local->cross_size,
                           .homogeneous = local->is_homogeneous,
                           .set_rank = all->rank,
                           .set_size = all->size,
                           .epoch = roundel_epoch(group)};
}

/* A forked child, such as a data loader's worker, may still ask for its parent's place. */
static void keep_mutex_across_forks(void)
{
    (void)pthread_atfork(lock, unlock, unlock);
}

static void share(roundel_group *group)
{
    lock();
    shared.group = group;
    shared.is_recovering = false;
    if (group != NULL)
        shared.place = place_in(group);
    shared.sets.count = 0;
    unlock();
}

roundel_status shared_init(const roundel_config *config)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    roundel_status status = ROUNDEL_OK;

    if (thread_is_in_callback())
        return refuse("init blocks, so a callback cannot call it");
    pthread_once(&once, keep_mutex_across_forks);
    pthread_mutex_lock(&shared.starting);
    roundel_group *group = shared_borrow();
    if (group != NULL) {
        status = group_check_process(group);
        group_release(group);
    } else if ((status = roundel_init(config, &group)) == ROUNDEL_OK) {
        share(group);
    }
    pthread_mutex_unlock(&shared.starting);
    return status;
}

/* The old group stays in place meanwhile, and fails whatever is submitted to it. */
static roundel_status recover_group(roundel_group *old)
{
    roundel_group *next = old;

    if (elastic_check_recovery(old) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;

    lock();
    shared.is_recovering = shared.group == old;
    bool goes_on = shared.is_recovering;
    unlock();
    if (!goes_on)
        return report_not_started();

    roundel_status status = roundel_recover(&next);
    share(next);
    return status;
}

roundel_status shared_recover(void)
{
    if (thread_is_in_callback())
        return refuse("recover blocks, so a callback cannot call it");
    pthread_mutex_lock(&shared.starting);
    roundel_group *old = shared_borrow();
    roundel_status status = old != NULL ? recover_group(old) : report_not_started();

    if (old != NULL)
        group_release(old);
    pthread_mutex_unlock(&shared.starting);
    return status;
}

roundel_status shared_commit(int leaving)
{
    roundel_group *group = shared_borrow();

    if (group == NULL)
        return report_not_started();

    roundel_status status = roundel_commit(group, leaving);
    group_release(group);
    return status;
}

/* It does not wait for a group that is forming, so that a program can exit meanwhile. */
roundel_status shared_shutdown(void)
{
    if (thread_is_in_callback())
        return refuse("shutdown blocks, so a callback cannot call it");

    lock();
    roundel_group *group = shared.is_recovering ? NULL : shared.group;
    if (group != NULL && group_is_own(group))
        shared.group = NULL;
    unlock();
    return roundel_shutdown(group);
}

static set_place *find_set(int id)
{
    for (size_t i = 0; i < shared.sets.count; i++) {
        if (shared.sets.items[i].id == id)
            return &shared.sets.items[i];
    }
    return NULL;
}

static roundel_status look_up_place(int process_set, roundel_place *out)
{
    const set_place *set = find_set(process_set);

    if (shared.group == NULL)
        return report_not_started();
    if (set == NULL && process_set != ROUNDEL_ALL_RANKS)
        return refuse("there is no process set %d; it was never added, or has been removed",
                      process_set);
    *out = shared.place;
    if (set != NULL) {
        out->set_rank = set->rank;
        out->set_size = set->size;
    }
    return ROUNDEL_OK;
}

roundel_status shared_place(int process_set, roundel_place *out)
{
    roundel_place found;
    roundel_fault fault;

    if (out == NULL)
        return refuse("place: out is NULL");

    lock();
    roundel_status status = look_up_place(process_set, &found);
    unlock();
    if (status != ROUNDEL_OK)
        return status;
    if (fill_struct(out, &found, sizeof found, SIZE_THROUGH(roundel_place, epoch), "roundel_place",
                    &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    return ROUNDEL_OK;
}

static roundel_status note_set(const roundel_group *group, const int *ranks, int count, int id)
{
    set_place set = {.id = id, .size = count};
    bool is_member = false;
    roundel_fault fault;

    for (int i = 0; i < count; i++) {
        set.rank += ranks[i] < group->rank;
        is_member |= ranks[i] == group->rank;
    }
    set.rank = is_member ? set.rank : -1;

    lock();
    bool noted = shared.group != group || array_push(&shared.sets, set);
    unlock();
    if (noted)
        return ROUNDEL_OK;
    (void)fail_no_memory(&fault);
    return report_fault(&fault);
}

roundel_status shared_add_process_set(const int *ranks, int count, int *id)
{
    roundel_group *group = shared_borrow();

    if (group == NULL)
        return report_not_started();

    roundel_status status = roundel_add_process_set(group, ranks, count, id);
    if (status == ROUNDEL_OK)
        status = note_set(group, ranks, count, *id);
    group_release(group);
    return status;
}

roundel_status shared_remove_process_set(int id)
{
    roundel_group *group = shared_borrow();

    if (group == NULL)
        return report_not_started();

    roundel_status status = roundel_remove_process_set(group, id);
    lock();
    set_place *set = status == ROUNDEL_OK && shared.group == group ? find_set(id) : NULL;
    if (set != NULL)
        *set = shared.sets.items[--shared.sets.count];
    unlock();
    group_release(group);
    return status;
}
