#include "prometheus.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "client.h"
#include "macros.h"

/* A busy job waits for something else at each scrape, and each name would make a new series. */
static const double shortest_listed_wait = 1;

/* A family's samples have to stand together, so each goes through all jobs. */
typedef struct family family;

struct family {
    const char *name;
    const char *help;
    /* It has one of these. */
    void (*print_job)(const family *self, const json_t *job);
    void (*print_rank)(const family *self, const json_t *job, const json_t *rank);
    /* Of a counter, among a rank's. */
    const char *key;
};

/* The strings of a JSON value are UTF-8 already, and the format has only these three escapes. */
static void print_label(const char *name, const char *value)
{
    printf(",%s=\"", name);
    for (; *value != '\0'; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            putchar('\\');
        putchar(*value == '\n' ? 'n' : *value);
    }
    putchar('"');
}

static void print_number_label(const json_t *object, const char *key)
{
    printf(",%s=\"%lld\"", key, number_in(object, key));
}

/* `job` and `instance` are the labels that Prometheus itself gives. */
static void begin_sample(const family *self, const json_t *job)
{
    printf("%s{job_id=\"%s\"", self->name, string_in(job, "id"));
}

static void begin_rank_sample(const family *self, const json_t *job, const json_t *rank)
{
    begin_sample(self, job);
    print_number_label(rank, "rank");
    print_label("host", string_in(rank, "host"));
}

/* A recovery renumbers the ranks, and a counter whose labels changed would be a new series. */
static void begin_worker_sample(const family *self, const json_t *job, const json_t *rank)
{
    begin_sample(self, job);
    print_label("worker", string_in(rank, "worker"));
    print_label("host", string_in(rank, "host"));
}

static void end_sample(const json_t *value)
{
    if (json_is_integer(value))
        printf("} %lld\n", (long long)json_integer_value(value));
    else
        printf("} %.6f\n", json_number_value(value));
}

static size_t size_of(const json_t *job)
{
    return json_array_size(json_object_get(job, "ranks"));
}

static void print_up(const family *self, const json_t *job)
{
    begin_sample(self, job);
    print_number_label(job, "pid");
    printf("} %d\n", size_of(job) > 0);
}

static void print_size(const family *self, const json_t *job)
{
    if (size_of(job) == 0)
        return;
    begin_sample(self, job);
    printf("} %zu\n", size_of(job));
}

static void print_state(const family *self, const json_t *job, const json_t *rank)
{
    static const char *const states[] = {"running", "blocked", "joined", "silent"};

    for (size_t i = 0; i < COUNT_OF(states); i++) {
        begin_rank_sample(self, job, rank);
        print_label("state", states[i]);
        printf("} %d\n", strcmp(string_in(rank, "state"), states[i]) == 0);
    }
}

static void print_wait(const family *self, const json_t *job, const json_t *rank)
{
    const json_t *oldest = json_array_get(json_object_get(rank, "waits_for"), 0);
    const json_t *seconds = json_object_get(oldest, "seconds");

    if (json_number_value(seconds) < shortest_listed_wait)
        return;
    begin_rank_sample(self, job, rank);
    print_label("operation", string_in(oldest, "operation"));
    end_sample(seconds);
}

static void print_info(const family *self, const json_t *job, const json_t *rank)
{
    if (!json_is_string(json_object_get(rank, "worker")))
        return;
    begin_worker_sample(self, job, rank);
    print_number_label(rank, "rank");
    print_number_label(rank, "pid");
    puts("} 1");
}

/* A silent rank has no sample, since a zero would pass for a restart. `kind` may be NULL. */
static void print_count(const family *self, const json_t *job, const json_t *rank, const char *key,
                        const char *kind)
{
    const json_t *value = json_object_get(json_object_get(rank, "counters"), key);

    if (value == NULL)
        return;
    begin_worker_sample(self, job, rank);
    if (kind != NULL)
        print_label("kind", kind);
    end_sample(value);
}

static void print_counter(const family *self, const json_t *job, const json_t *rank)
{
    print_count(self, job, rank, self->key, NULL);
}

static void print_stalls(const family *self, const json_t *job, const json_t *rank)
{
    print_count(self, job, rank, "late_stalls", "late");
    print_count(self, job, rank, "diverged_stalls", "diverged");
    print_count(self, job, rank, "silent_stalls", "silent");
}

#define COUNTER(name, help)                                                                        \
    {                                                                                              \
        "roundel_" name "_total", help, .print_rank = print_counter, .key = (name)                 \
    }

static const family families[] = {
    {"roundel_job_up", "Whether the job's rank 0 has answered.", .print_job = print_up},
    {"roundel_job_ranks", "The size of the job's present group.", .print_job = print_size},
    {"roundel_rank_state", "1 for the state that the rank is in.", .print_rank = print_state},
    {"roundel_pending_seconds", "The age of the rank's oldest pending operation, from 1 s on.",
     .print_rank = print_wait},
    {"roundel_worker_info", "The worker's present rank, and its process.",
     .print_rank = print_info},
    COUNTER("steps", "Steps of an optimizer, marked steps and commits, which count once if a step "
                     "has several of them. A program that only calls collectives has none."),
    COUNTER("operations", "Operations that have completed without error."),
    {"roundel_tensor_bytes_total", "The size of the tensors that those operations were given.",
     .print_rank = print_counter, .key = "bytes"},
    COUNTER("sent_bytes", "Data sent to other ranks, without MPI's and NCCL's own collectives."),
    COUNTER("network_bytes", "The part of the data sent that went to other hosts."),
    COUNTER("blocked_seconds",
            "Time that this worker has waited in Roundel, added as a wait ends."),
    COUNTER("waited_for_seconds",
            "Time that the others have waited for this worker, from the first rank's submit of "
            "each collective that it was the last to submit."),
    {"roundel_stalls_total",
     "Stalls that this worker has reported: late ranks and divergences as rank 0, and silent "
     "neighbours.",
     .print_rank = print_stalls},
    COUNTER("recoveries",
            "Recoveries of this worker in an elastic job, after a loss or a planned change."),
};

static void print_heading(const char *name, const char *help)
{
    const char *type = strcmp(strrchr(name, '_'), "_total") == 0 ? "counter" : "gauge";

    printf("# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_family(const family *self, const json_t *jobs)
{
    print_heading(self->name, self->help);
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);

        if (self->print_job != NULL)
            self->print_job(self, job);
        for (size_t rank = 0; self->print_rank != NULL && rank < size_of(job); rank++)
            self->print_rank(self, job, json_array_get(json_object_get(job, "ranks"), rank));
    }
}

/* An elastic job that has left a frozen rank 0 behind is found twice, and a series that came twice
 * would make a collector refuse it. */
static bool is_replaced(const json_t *jobs, const json_t *job)
{
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *other = json_array_get(jobs, i);

        if (other != job && strcmp(string_in(other, "id"), string_in(job, "id")) == 0 &&
            (size_of(other) > 0 || size_of(job) == 0))
            return true;
    }
    return false;
}

void prometheus_print(json_t *jobs)
{
    for (size_t left = json_array_size(jobs); left > 0; left--) {
        const json_t *job = json_array_get(jobs, left - 1);

        if (is_replaced(jobs, job))
            (void)json_array_remove(jobs, left - 1);
    }

    print_heading("roundel_jobs", "Jobs whose rank 0 is on this host. An elastic job does not "
                                  "count while it is between two groups.");
    printf("roundel_jobs %zu\n", json_array_size(jobs));
    for (size_t i = 0; i < COUNT_OF(families); i++)
        print_family(&families[i], jobs);
}
