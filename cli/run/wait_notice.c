#include "wait_notice.h"

#include <string.h>

#include "text.h"

enum {
    /* This keeps the line readable for a job on hundreds of hosts. */
    SHOWN_ITEMS = 6
};

/* Returns NULL unless the rank is running, and "" in a job that names no hosts. */
static const char *host_of(const job_context *job, int rank)
{
    const remote *each;

    for (size_t i = 0; (each = cluster_remote_at(job->cluster, i)); i++)
        if (remote_has_rank(each, rank))
            return remote_host(each)->name;
    if (!cluster_has_local_rank(job->cluster, rank))
        return NULL;
    for (size_t i = 0; i < job->spec->hosts.count; i++)
        if (job->hosts[i].is_local)
            return job->hosts[i].name;
    return job->spec->discovery_command ? "localhost" : "";
}

static bool runs_on(const job_context *job, int rank, const char *name)
{
    const char *found = host_of(job, rank);

    return found && strcmp(found, name) == 0;
}

/* Adds text such as "ranks 0-1 (node1), 3 (node2)". */
static void add_ranks(const job_context *job, text *out)
{
    int unnamed = cluster_running_count(job->cluster);
    int shown = 0;

    text_add(out, "%s%s", job_is_elastic(job->spec) ? "worker" : "rank", unnamed > 1 ? "s" : "");
    for (int rank = 0; rank < job->spec->size && shown < SHOWN_ITEMS; rank++) {
        const char *name = host_of(job, rank);
        int first = rank;

        if (!name)
            continue;
        while (runs_on(job, rank + 1, name))
            rank++;
        text_add(out, "%s %d", shown++ > 0 ? "," : "", first);
        if (rank > first)
            text_add(out, "-%d", rank);
        if (*name)
            text_add(out, " (%s)", name);
        unnamed -= rank - first + 1;
    }
    if (unnamed > 0)
        text_add(out, " and %d more", unnamed);
}

static void add_leftovers(const job_context *job, text *out)
{
    const remote *each;
    int count = 0;

    text_add(out, "what the ranks have left running");
    for (size_t i = 0; (each = cluster_remote_at(job->cluster, i)); i++)
        if (remote_is_running(each) && count++ < SHOWN_ITEMS)
            text_add(out, "%s %s", count > 1 ? "," : " here or on", remote_host(each)->name);
    if (count > SHOWN_ITEMS)
        text_add(out, " and %d more", count - SHOWN_ITEMS);
}

void wait_notice_log(const job_context *job, double seconds, const char *advice)
{
    char awaited[512];
    text out = TEXT_IN(awaited);

    if (cluster_running_count(job->cluster) > 0)
        add_ranks(job, &out);
    else
        add_leftovers(job, &out);
    console_log(job->out, "waiting up to %.0f s (--grace) for %s; %s", seconds, awaited, advice);
}
