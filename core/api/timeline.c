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
    roundel_fault fault;

    if (check_caller(group, "roundel_start_timeline") != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    if (path == NULL || path[0] == '\0' || strnlen(path, PATH_MAX) == PATH_MAX)
        return refuse("the timeline needs a path of 1 to %d bytes", PATH_MAX - 1);
    if (group->rank != 0)
        return ROUNDEL_OK;

    if (timeline_start(&group->timeline, path, progress_wake, group->progress, &fault) !=
        ROUNDEL_OK)
        return report_fault(&fault);
    return ROUNDEL_OK;
}

roundel_status roundel_stop_timeline(roundel_group *group)
{
    if (check_caller(group, "roundel_stop_timeline") != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    timeline_stop(&group->timeline, progress_wake, group->progress);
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
    span->internal[RANGE] =
        device_begin_range(device_manager_device(&group->devices), name_of(span));
    if (recorder_is_on(&group->timeline.recorder)) {
        recorder_begin_span(&group->timeline.recorder, span->kind);
        span->internal[BEGAN] = nanoseconds(clock_now());
    }
}

void roundel_end_span(roundel_group *group, roundel_span *span)
{
    if (!is_markable(group, span))
        return;
    device_end_range(device_manager_device(&group->devices), span->internal[RANGE]);
    if (span->kind == ROUNDEL_SPAN_STEP)
        progress_note_step(group->progress, SIGN_SPAN);
    if (span->internal[BEGAN] != 0)
        recorder_end_span(&group->timeline.recorder, span->kind, name_of(span),
                          (double)span->internal[BEGAN] * 1e-9);
    span->internal[BEGAN] = span->internal[RANGE] = 0;
}
