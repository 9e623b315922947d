/* The table that plugins call. */
#include <fcntl.h>

#include "error.h"
#include "sealed_channel.h"
#include "shared.h"
#include "submit.h"
#include "tables.h"

/* The group that was given, or else a reference to the shared one, or else NULL. */
static roundel_group *borrow(roundel_group *given)
{
    return given != NULL ? given : shared_borrow();
}

static roundel_status put_back(roundel_group *borrowed, const roundel_group *given,
                               roundel_status status)
{
    if (borrowed != given)
        group_release(borrowed);
    return status;
}

static roundel_status submit(roundel_group *given, const roundel_op *ops, int count,
                             roundel_request **out, double seconds)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();
    return put_back(group, given, submit_ops(group, "submit", ops, count, out, seconds));
}

static roundel_status check(roundel_group *given)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();

    const roundel_fault *cause = progress_cause_of_end(group->progress);
    return put_back(group, given, cause != NULL ? report_fault(cause) : ROUNDEL_OK);
}

static roundel_status start_timeline(roundel_group *given, const char *path)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();
    return put_back(group, given, roundel_start_timeline(group, path));
}

static roundel_status stop_timeline(roundel_group *given)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();
    return put_back(group, given, roundel_stop_timeline(group));
}

static int is_recording(roundel_group *given)
{
    roundel_group *group = borrow(given);
    bool is_on = group != NULL && group_is_own(group) && recorder_is_on(&group->timeline.recorder);

    (void)put_back(group, given, ROUNDEL_OK);
    return is_on;
}

static void begin_span(roundel_group *given, roundel_span *span)
{
    roundel_group *group = borrow(given);

    roundel_begin_span(group, span);
    (void)put_back(group, given, ROUNDEL_OK);
}

static void end_span(roundel_group *given, roundel_span *span)
{
    roundel_group *group = borrow(given);

    roundel_end_span(group, span);
    (void)put_back(group, given, ROUNDEL_OK);
}

static void count_step(roundel_group *given)
{
    roundel_group *group = borrow(given);

    if (group != NULL)
        progress_note_step(group->progress, SIGN_OPTIMIZER);
    (void)put_back(group, given, ROUNDEL_OK);
}

static void drop_residuals(roundel_group *given, int64_t error_feedback)
{
    roundel_group *group = borrow(given);

    roundel_drop_residuals(group, error_feedback);
    (void)put_back(group, given, ROUNDEL_OK);
}

static roundel_status allocate_in_arena(roundel_group *given, size_t bytes, void **out)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();
    return put_back(group, given, roundel_arena_allocate(group, bytes, out));
}

static roundel_status read_counters(roundel_group *given, roundel_counters *counters)
{
    roundel_group *group = borrow(given);

    if (group == NULL)
        return report_not_started();
    return put_back(group, given, roundel_read_counters(group, counters));
}

static roundel_status inspect(roundel_group *given, roundel_fact_callback callback, void *user)
{
    roundel_group *group = borrow(given);

    return put_back(group, given, roundel_inspect(group, callback, user));
}

static int await(roundel_request *request, double seconds)
{
    if (!roundel_test(request) && seconds > 0 && !thread_is_in_callback())
        progress_wait(request->group->progress, request, seconds);
    return roundel_test(request);
}

static int await_in_background(roundel_request *request, double seconds)
{
    if (!roundel_test(request) && seconds > 0 && !thread_is_in_callback())
        progress_wait_in_background(request->group->progress, request, seconds);
    return roundel_test(request);
}

static roundel_status set_stall_timeout(roundel_group *given, double seconds)
{
    if (!(seconds > 0))
        return refuse("set_stall_timeout: seconds is %g; it must be above 0", seconds);

    roundel_group *group = borrow(given);
    if (group == NULL)
        return report_not_started();

    roundel_status status = group_check_process(group);
    if (status == ROUNDEL_OK)
        progress_set_stall_timeout(group->progress, seconds);
    return put_back(group, given, status);
}

static roundel_status open_channel(int socket, int is_caller, const char *secret, const char *peer,
                                   double seconds, roundel_channel **out)
{
    int flags = fcntl(socket, F_GETFL);
    roundel_fault fault;

    if (secret == NULL || secret[0] == '\0' || peer == NULL || out == NULL)
        return refuse("open_channel: it needs a secret, the peer's name and `out`");
    if (flags < 0 || !(flags & O_NONBLOCK))
        return refuse("open_channel: %d must be an open socket with O_NONBLOCK", socket);
    if (!(seconds > 0))
        return refuse("open_channel: seconds is %g; it must be above 0", seconds);

    roundel_status status =
        sealed_channel_open(socket, is_caller, secret, peer, seconds, out, &fault);
    return status == ROUNDEL_OK ? status : report_fault(&fault);
}

static roundel_status send_message(roundel_channel *channel, const void *message, size_t bytes,
                                   int *is_sent)
{
    roundel_fault fault;

    if (channel == NULL || (message == NULL && bytes > 0) || is_sent == NULL)
        return refuse("send_message: an argument is NULL");

    roundel_status status = sealed_channel_send(channel, message, bytes, is_sent, &fault);
    return status == ROUNDEL_OK ? status : report_fault(&fault);
}

static roundel_status receive_message(roundel_channel *channel, void **message, size_t *bytes)
{
    roundel_fault fault;

    if (channel == NULL || message == NULL || bytes == NULL)
        return refuse("receive_message: an argument is NULL");

    roundel_status status = sealed_channel_receive(channel, message, bytes, &fault);
    return status == ROUNDEL_OK ? status : report_fault(&fault);
}

const roundel_runtime *roundel_plugin_connect(int abi)
{
    static const roundel_runtime runtime = {
        .struct_size = sizeof runtime,
        .abi = ROUNDEL_PLUGIN_ABI,
        .version = roundel_version,
        .last_error = roundel_last_error,
        .init = shared_init,
        .shutdown = shared_shutdown,
        .place = shared_place,
        .add_process_set = shared_add_process_set,
        .remove_process_set = shared_remove_process_set,
        .commit = shared_commit,
        .recover = shared_recover,
        .open = roundel_init,
        .close = roundel_shutdown,
        .submit = submit,
        .check = check,
        .start_timeline = start_timeline,
        .stop_timeline = stop_timeline,
        .begin_span = begin_span,
        .end_span = end_span,
        .read_counters = read_counters,
        .inspect = inspect,
        .await = await,
        .wait = roundel_wait,
        .wait_on_stream = submit_wait_on_stream,
        .is_recording = is_recording,
        .set_stall_timeout = set_stall_timeout,
        .await_in_background = await_in_background,
        .count_step = count_step,
        .open_channel = open_channel,
        .close_channel = sealed_channel_close,
        .send_message = send_message,
        .receive_message = receive_message,
        .route_ids = table_route_ids,
        .merge_requests = table_merge_requests,
        .list_ids = table_list_ids,
        .drop_residuals = drop_residuals,
        .arena_allocate = allocate_in_arena,
        .arena_free = roundel_arena_free,
    };

    if (abi == ROUNDEL_PLUGIN_ABI)
        return &runtime;
    report_misuse(
        "the plugin was built for plugin ABI %d, but Roundel %s has ABI %d; upgrade Roundel", abi,
        roundel_version(), ROUNDEL_PLUGIN_ABI);
    return NULL;
}
