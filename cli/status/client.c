#include "client.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "array.h"
#include "clock.h"
#include "descriptor.h"
#include "endpoint.h"
#include "macros.h"
#include "status.h"
#include "text.h"
#include "utf8.h"

/* A job takes up to four ticks when some rank is silent, and may be busy with another health query.
 */
static const double answer_seconds = 5;

typedef struct call {
    int process;
    int socket;
    uint32_t job;
} call;

typedef ARRAY(call) calls;

/* Names are users' text, and need not be UTF-8. */
static json_t *string_from(const char *bytes)
{
    char *clean = utf8_sanitize(bytes);
    json_t *string = json_string(clean);

    free(clean);
    return string;
}

static char *take_field(char **line)
{
    char *field = *line;
    char *end = field + strcspn(field, "\t");

    *line = end + (*end != '\0');
    *end = '\0';
    return field;
}

static json_int_t take_number(char **line)
{
    return strtoll(take_field(line), NULL, 10);
}

static json_t *rank_from(char *line, size_t number)
{
    json_int_t process = take_number(&line);
    json_int_t operations = take_number(&line);
    json_int_t pending = take_number(&line);
    json_t *state = string_from(take_field(&line));

    return json_pack("{sIsosIsosIsIs[]s[]snsn}", "rank", (json_int_t)number, "host",
                     string_from(take_field(&line)), "pid", process, "state", state, "operations",
                     operations, "pending", pending, "waits_for", "last_operations", "worker",
                     "counters");
}

static void add_totals(json_t *rank, char *line)
{
    static const struct {
        const char *key;
        bool is_time;
    } known[] = {
#define ENTRY(name, key, is_time) {key, is_time},
        COUNTER_MAP(ENTRY)
#undef ENTRY
    };
    long long first_rank = take_number(&line);
    long long first_epoch = take_number(&line);
    json_t *counters = json_object();

    for (size_t i = 0; i < COUNT_OF(known) && *line != '\0'; i++) {
        json_int_t value = take_number(&line);

        json_object_set_new(counters, known[i].key,
                            known[i].is_time ? json_real((double)value / 1e6)
                                             : json_integer(value));
    }
    json_object_set_new(rank, "worker",
                        first_epoch > 1 ? json_sprintf("%lld@%lld", first_rank, first_epoch)
                                        : json_sprintf("%lld", first_rank));
    json_object_set_new(rank, "counters", counters);
}

static void add_line(json_t *ranks, char *line)
{
    json_t *rank = json_array_get(ranks, json_array_size(ranks) - 1);
    const char *tag = take_field(&line);

    if (strcmp(tag, "rank") == 0) {
        json_array_append_new(ranks, rank_from(line, json_array_size(ranks)));
        return;
    }
    if (strcmp(tag, "totals") == 0) {
        add_totals(rank, line);
        return;
    }

    double seconds = (double)take_number(&line) / 1e3;
    if (strcmp(tag, "waits") == 0)
        json_array_append_new(
            json_object_get(rank, "waits_for"),
            json_pack("{sosf}", "operation", string_from(take_field(&line)), "seconds", seconds));
    else if (strcmp(tag, "did") == 0)
        json_array_append_new(json_object_get(rank, "last_operations"),
                              string_from(take_field(&line)));
}

/* Each of these returns why it could not, or NULL. */

static const char *read_ranks(int file, json_t *ranks)
{
    char path[32];
    char line[STATUS_LINE_BYTES + 1];

    /* Opening it anew gives a position that other callers do not share. */
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    FILE *answer = fopen(path, "re");
    if (answer == NULL)
        return "its answer cannot be read";

    bool is_known =
        fgets(line, sizeof line, answer) != NULL && strcmp(line, STATUS_HEADING "\n") == 0;
    while (is_known && fgets(line, sizeof line, answer) != NULL) {
        line[strcspn(line, "\n")] = '\0';
        add_line(ranks, line);
    }
    (void)fclose(answer);
    return is_known ? NULL : "it runs another version of Roundel";
}

static const char has_ended[] = "the job has ended";

static const char *read_answer(const call *call, double deadline, json_t *ranks)
{
    struct pollfd watched = {.fd = call->socket, .events = POLLIN};

    if (poll(&watched, 1, clock_milliseconds_until(deadline)) <= 0)
        return "rank 0 does not answer, and may be frozen";

    int file = descriptor_receive(call->socket);
    const char *error = file >= 0 ? read_ranks(file, ranks) : has_ended;
    descriptor_close(&file);
    return error;
}

static call call_for(const char *name)
{
    char digits[STATUS_JOB_ID_DIGITS + 1];
    char *rest;
    int process = (int)strtol(name + strlen(STATUS_SOCKET_PREFIX), &rest, 10);

    (void)snprintf(digits, sizeof digits, "%s", rest + (*rest == '-'));
    return (call){process, -1, (uint32_t)strtoul(digits, NULL, 16)};
}

/* A line of /proc/net/unix ends in its socket's name. Accepted sockets have their listener's. */
static bool call_if_job(char *line, int wanted, calls *out)
{
    static const char listening[] = " 00010000 ";
    char *name = strstr(line, " @" STATUS_SOCKET_PREFIX);

    if (name == NULL || strstr(line, listening) == NULL)
        return true;
    name += strlen(" @");
    name[strcspn(name, "\n")] = '\0';

    endpoint place = endpoint_local(name);
    call made = call_for(name);
    if (wanted == 0 || wanted == made.process)
        made.socket = endpoint_dial(&place);

    bool is_ours =
        made.socket >= 0 && (geteuid() == 0 || endpoint_user_at(made.socket) == geteuid());
    if (!is_ours)
        descriptor_close(&made.socket);
    return !is_ours || array_push(out, made);
}

static int by_process(const void *left, const void *right)
{
    return ((const call *)left)->process - ((const call *)right)->process;
}

static roundel_status call_jobs(int wanted, calls *out, roundel_fault *fault)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[512];
    bool has_memory = true;

    if (sockets == NULL)
        return fail_errno(fault, "cannot look for jobs in /proc/net/unix");
    while (has_memory && fgets(line, sizeof line, sockets) != NULL)
        has_memory = call_if_job(line, wanted, out);
    (void)fclose(sockets);
    if (out->count > 0)
        qsort(out->items, out->count, sizeof(call), by_process);
    return has_memory ? ROUNDEL_OK : fail_no_memory(fault);
}

json_t *status_query_jobs(int process, roundel_fault *fault)
{
    calls made = {0};
    json_t *jobs = call_jobs(process, &made, fault) == ROUNDEL_OK ? json_array() : NULL;
    double deadline = clock_now() + answer_seconds;

    for (size_t i = 0; i < made.count; i++) {
        json_t *ranks = json_array();
        const char *error = read_answer(&made.items[i], deadline, ranks);
        json_t *id = json_sprintf("%0*" PRIx32, STATUS_JOB_ID_DIGITS, made.items[i].job);
        json_t *job = json_pack("{sisoss?so}", "pid", made.items[i].process, "id", id, "error",
                                error, "ranks", ranks);

        if (error != has_ended)
            json_array_append(jobs, job);
        json_decref(job);
        descriptor_close(&made.items[i].socket);
    }
    free(made.items);
    return jobs;
}
