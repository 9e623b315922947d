/* The table that plugins call, and the one group that they share. */
#include <roundel/plugin.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "group.h"
#include "macros.h"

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

static roundel_status report_not_started(void)
{
    report_misuse("Roundel is not running in this process; call init() first");
    return ROUNDEL_ERROR_NOT_STARTED;
}

/* A reference that outlasts a shutdown on another thread, or NULL. */
static roundel_group *borrow_group(void)
{
    pthread_mutex_lock(&shared.mutex);
    roundel_group *group = shared.group;
    if (group != NULL)
        group_retain(group);
    pthread_mutex_unlock(&shared.mutex);
    return group;
}

static roundel_place place_in(const roundel_group *group)
{
    const team *all = &group->engine.everyone;
    roundel_place place = {.rank = all->rank,
                           .size = all->size,
                           .local_rank = group->local_rank,
                           .local_size = group->local_size,
                           .homogeneous = all->size == all->host_count * all->largest_host,
                           .set_rank = all->rank,
                           .set_size = all->size,
                           .epoch = roundel_epoch(group)};

    for (int host = 0; host < all->host_count; host++) {
        if (team_host_size(all, host) > all->seat.local) {
            place.cross_rank += host < all->seat.host;
            place.cross_size++;
        }
    }
    return place;
}

static void lock(void)
{
    pthread_mutex_lock(&shared.mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&shared.mutex);
}

/* A forked child, such as a data loader's worker, may still ask for its parent's place. */
static void keep_mutex_across_forks(void)
{
    (void)pthread_atfork(lock, unlock, unlock);
}

static void share(roundel_group *group)
{
    pthread_mutex_lock(&shared.mutex);
    shared.group = group;
    shared.is_recovering = false;
    if (group != NULL)
        shared.place = place_in(group);
    shared.sets.count = 0;
    pthread_mutex_unlock(&shared.mutex);
}

static roundel_status init(const roundel_config *config)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    roundel_status status = ROUNDEL_OK;

    pthread_once(&once, keep_mutex_across_forks);
    pthread_mutex_lock(&shared.starting);
    roundel_group *group = borrow_group();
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

    if (group_check_recovery(old) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;

    pthread_mutex_lock(&shared.mutex);
    shared.is_recovering = shared.group == old;
    bool goes_on = shared.is_recovering;
    pthread_mutex_unlock(&shared.mutex);
    if (!goes_on)
        return report_not_started();

    roundel_status status = roundel_recover(&next);
    share(next);
    return status;
}

static roundel_status recover(void)
{
    pthread_mutex_lock(&shared.starting);
    roundel_group *old = borrow_group();
    roundel_status status = old != NULL ? recover_group(old) : report_not_started();

    if (old != NULL)
        group_release(old);
    pthread_mutex_unlock(&shared.starting);
    return status;
}

static roundel_status commit(int leaving)
{
    roundel_group *group = borrow_group();

    if (group == NULL)
        return report_not_started();

    roundel_status status = roundel_commit(group, leaving);
    group_release(group);
    return status;
}

/* It does not wait for a group that is forming, so that a program can exit meanwhile. */
static roundel_status shutdown_shared(void)
{
    if (thread_is_in_callback())
        return refuse("shutdown blocks, so a callback cannot call it");

    pthread_mutex_lock(&shared.mutex);
    roundel_group *group = shared.is_recovering ? NULL : shared.group;
    shared.group = shared.is_recovering ? shared.group : NULL;
    pthread_mutex_unlock(&shared.mutex);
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

static roundel_status place(int process_set, roundel_place *out)
{
    roundel_place found;

    if (out == NULL || out->struct_size < SIZE_THROUGH(roundel_place, set_size))
        return refuse("place: set out->struct_size to sizeof(roundel_place)");

    pthread_mutex_lock(&shared.mutex);
    roundel_status status = look_up_place(process_set, &found);
    pthread_mutex_unlock(&shared.mutex);
    found.struct_size = out->struct_size;
    if (status == ROUNDEL_OK)
        memcpy(out, &found, MIN(found.struct_size, sizeof found));
    return status;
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

    pthread_mutex_lock(&shared.mutex);
    bool noted = shared.group != group || array_push(&shared.sets, set);
    pthread_mutex_unlock(&shared.mutex);
    if (noted)
        return ROUNDEL_OK;
    (void)fail_no_memory(&fault);
    return report_fault(&fault);
}

static roundel_status add_process_set(const int *ranks, int count, int *id)
{
    roundel_group *group = borrow_group();

    if (group == NULL)
        return report_not_started();

    roundel_status status = roundel_add_process_set(group, ranks, count, id);
    if (status == ROUNDEL_OK)
        status = note_set(group, ranks, count, *id);
    group_release(group);
    return status;
}

static roundel_status remove_process_set(int id)
{
    roundel_group *group = borrow_group();

    if (group == NULL)
        return report_not_started();

    roundel_status status = roundel_remove_process_set(group, id);
    pthread_mutex_lock(&shared.mutex);
    set_place *set = status == ROUNDEL_OK && shared.group == group ? find_set(id) : NULL;
    if (set != NULL)
        *set = shared.sets.items[--shared.sets.count];
    pthread_mutex_unlock(&shared.mutex);
    group_release(group);
    return status;
}

static roundel_status submit_to(roundel_group *group, const roundel_op *ops, int count,
                                roundel_request **out, double seconds)
{
    return group_submit(group, "submit", ops, count, out, seconds);
}

static roundel_status submit(const roundel_op *ops, int count, roundel_request **out,
                             double seconds)
{
    roundel_group *group = borrow_group();

    if (group == NULL)
        return report_not_started();

    roundel_status status = submit_to(group, ops, count, out, seconds);
    group_release(group);
    return status;
}

static roundel_status check(const roundel_group *group)
{
    if (group == NULL)
        return refuse("check: group is NULL");
    if (!atomic_load(&group->driver.has_ended))
        return ROUNDEL_OK;
    return report_fault(&group->engine.negotiator.member.cause);
}

static int await(roundel_request *request, double seconds)
{
    if (!roundel_test(request) && seconds > 0 && !thread_is_in_callback())
        driver_wait(&request->group->driver, request, seconds);
    return roundel_test(request);
}

/* A reference to the group that was given, or else as borrow_group(). */
static roundel_group *borrow(roundel_group *given)
{
    if (given == NULL)
        return borrow_group();
    group_retain(given);
    return given;
}

static roundel_status read_counters(roundel_group *given, roundel_counters *counters)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();

    roundel_status status = roundel_read_counters(group, counters);
    group_release(group);
    return status;
}

static roundel_status record(roundel_group *given, const char *path)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();

    roundel_status status =
        path != NULL ? roundel_start_timeline(group, path) : roundel_stop_timeline(group);
    group_release(group);
    return status;
}

static void mark(void (*edge)(roundel_group *, roundel_span *), roundel_group *given,
                 roundel_span *span)
{
    roundel_group *group = borrow(given);

    edge(group, span);
    if (group != NULL)
        group_release(group);
}

static void begin_span(roundel_group *group, roundel_span *span)
{
    mark(roundel_begin_span, group, span);
}

static void end_span(roundel_group *group, roundel_span *span)
{
    mark(roundel_end_span, group, span);
}

static roundel_status inspect(roundel_fact_callback callback, void *user)
{
    roundel_group *group = borrow_group();
    roundel_status status = roundel_inspect(group, callback, user);

    if (group != NULL)
        group_release(group);
    return status;
}

const roundel_runtime *roundel_plugin_connect(int abi)
{
    static const roundel_runtime runtime = {
        .struct_size = sizeof runtime,
        .abi = ROUNDEL_PLUGIN_ABI,
        .version = roundel_version,
        .last_error = roundel_last_error,
        .init = init,
        .shutdown = shutdown_shared,
        .place = place,
        .add_process_set = add_process_set,
        .remove_process_set = remove_process_set,
        .submit = submit,
        .await = await,
        .wait = roundel_wait,
        .read_counters = read_counters,
        .inspect = inspect,
        .open = roundel_init,
        .close = roundel_shutdown,
        .submit_to = submit_to,
        .check = check,
        .record = record,
        .begin_span = begin_span,
        .end_span = end_span,
        .commit = commit,
        .recover = recover,
    };

    if (abi == ROUNDEL_PLUGIN_ABI)
        return &runtime;
    report_misuse("the plugin was built for plugin ABI %d, but Roundel %s has ABI %d; rebuild it "
                  "against this version's headers",
                  abi, roundel_version(), ROUNDEL_PLUGIN_ABI);
    return NULL;
}
