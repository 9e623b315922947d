/* Starting and stopping the timeline, and the spans that callers mark. */
#include <string.h>

#include "clock.h"
#include "error.h"
#include "group.h"

/* The places in a span's `internal`. */
enum {
    BEGAN,
    RANGE
};

roundel_status group_open_timeline(roundel_group *self, const char *path, roundel_fault *fault)
{
    if (trace_writer_start(path, &self->job.topology, &self->options, &self->trace_writer, fault) !=
        ROUNDEL_OK)
        return fault->status;
    collector_ask_to_start(&self->driver.collector, self->trace_writer);
    return ROUNDEL_OK;
}

void group_close_timeline(roundel_group *self, bool for_good)
{
    pthread_mutex_lock(&self->timeline_mutex);
    if (self->trace_writer != NULL) {
        collector_ask_to_stop(&self->driver.collector);
        driver_call(&self->driver);
        trace_writer_join(self->trace_writer);
    }
    self->trace_writer = NULL;
    self->refuses_timeline |= for_good;
    pthread_mutex_unlock(&self->timeline_mutex);
}

static roundel_status check_caller(const roundel_group *group, const char *function)
{
    if (group == NULL)
        return refuse("%s: group is NULL", function);
    if (thread_is_in_callback())
        return refuse("%s blocks, so a callback cannot call it", function);
    return group_check_process(group);
}

roundel_status roundel_start_timeline(roundel_group *group, const char *path)
{
    roundel_status status = ROUNDEL_OK;
    roundel_fault fault;

    if (check_caller(group, "roundel_start_timeline") != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    if (path == NULL || path[0] == '\0' || strnlen(path, PATH_MAX) == PATH_MAX)
        return refuse("the timeline needs a path of 1 to %d bytes", PATH_MAX - 1);
    if (group->rank != 0)
        return ROUNDEL_OK;

    pthread_mutex_lock(&group->timeline_mutex);
    if (group->refuses_timeline)
        status = fail(&fault, ROUNDEL_ERROR_SHUTDOWN, "this rank is shutting down");
    else if (group->trace_writer != NULL)
        status = fail(&fault, ROUNDEL_ERROR_INVALID, "a timeline is on already; stop it first");
    else if ((status = group_open_timeline(group, path, &fault)) == ROUNDEL_OK)
        driver_call(&group->driver);
    pthread_mutex_unlock(&group->timeline_mutex);
    return status == ROUNDEL_OK ? status : report_fault(&fault);
}

roundel_status roundel_stop_timeline(roundel_group *group)
{
    if (check_caller(group, "roundel_stop_timeline") != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    group_close_timeline(group, false);
    return ROUNDEL_OK;
}

static bool is_markable(const roundel_group *group, const roundel_span *span)
{
    return group != NULL && span != NULL && (unsigned)span->kind <= ROUNDEL_SPAN_INPUT &&
           group_is_own(group);
}

static const char *name_of(const roundel_span *span)
{
    static const char *const names[] = {[ROUNDEL_SPAN_OTHER] = "span",
                                        [ROUNDEL_SPAN_STEP] = "step",
                                        [ROUNDEL_SPAN_INPUT] = "input"};

    return span->name != NULL && span->name[0] != '\0' ? span->name : names[span->kind];
}

void roundel_begin_span(roundel_group *group, roundel_span *span)
{
    /* There may be a group by the time that it ends. */
    if (span != NULL)
        span->internal[BEGAN] = span->internal[RANGE] = 0;
    if (!is_markable(group, span))
        return;
    if (group->harbour.is_open)
        span->internal[RANGE] = port_begin_range(&group->harbour.port, name_of(span));
    if (recorder_is_on(&group->driver.recorder)) {
        recorder_begin_span(&group->driver.recorder, span->kind);
        span->internal[BEGAN] = nanoseconds(clock_now());
    }
}

void roundel_end_span(roundel_group *group, roundel_span *span)
{
    if (!is_markable(group, span))
        return;
    if (span->internal[RANGE] != 0 && group->harbour.is_open)
        port_device(&group->harbour.port)->end_range(span->internal[RANGE]);
    if (span->internal[BEGAN] != 0)
        recorder_end_span(&group->driver.recorder, span->kind, name_of(span),
                          (double)span->internal[BEGAN] * 1e-9);
    span->internal[BEGAN] = span->internal[RANGE] = 0;
}
