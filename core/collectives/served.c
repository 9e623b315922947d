/* A server that is lost in a pass leaves nonsense in the outputs, perhaps of only some ranks. So
 * the tensors go in windows, of which a backup is kept, and after each the ranks vote on the
 * servers. If one is lost, they restore the window and reduce it again without that one. */
#include "served.h"

#include <stdlib.h>
#include <string.h>

#include "moves.h"
#include "server_task.h"

enum {
    /* It bounds the backup. The links rest for a moment after each. */
    WINDOW_BYTES = 64 << 20,
    /* A link is half idle during the first chunk and the last, so a pass is cut into this many if
     * its messages stay large enough. */
    WANTED_CHUNKS = 128,
    SMALLEST_MESSAGE_BYTES = 32 << 10,
    /* What a host has to be spared beside a round trip, for the vote to be worth it. */
    LEAST_SAVED_BYTES = 128 << 10
};

struct served {
    server_pool *pool;
    /* By server. A lane learns of a loss by its own vote, so that its members stay in step. */
    double *rates;
    uint8_t *votes;
    server_share *shares;
    server_task *tasks;
    double saved_part;

    /* The batch, in units. */
    view input;
    view output;
    view residual;
    int64_t units;
    span window;
    backup backup;
    phase *then;
};

bool server_pool_init(server_pool *self, routes *routes, const double *rates,
                      const options *options)
{
    const topology *topology = routes->topology;

    *self = (server_pool){.rates = rates, .options = options};
    if (topology->servers == 0)
        return true;
    routes->servers = &self->links;
    self->is_dropped = calloc((size_t)topology->servers, sizeof(bool));
    return self->is_dropped != NULL &&
           link_monitor_init(&self->links, routes, topology->size, topology->servers);
}

void server_pool_free(server_pool *self)
{
    link_monitor_free(&self->links);
    free(self->is_dropped);
}

static int count_servers(const served *self)
{
    return self->pool->links.count;
}

static void divide(served *self)
{
    self->saved_part = shares_divide(self->rates, count_servers(self),
                                     self->pool->links.routes->topology->host_count, self->shares);
}

served *served_new(server_pool *pool)
{
    size_t count = (size_t)pool->links.count;
    served *self = malloc(sizeof *self);

    if (self == NULL)
        return NULL;
    *self =
        (served){pool, calloc(count, sizeof(double)), calloc(count, 1),
                 calloc(count, sizeof(server_share)), .tasks = calloc(count, sizeof(server_task))};
    if (self->rates == NULL || self->votes == NULL || self->shares == NULL || self->tasks == NULL) {
        served_free(self);
        return NULL;
    }
    memcpy(self->rates, pool->rates, count * sizeof(double));
    divide(self);
    return self;
}

void served_free(served *self)
{
    if (self == NULL)
        return;
    free(self->rates);
    free(self->votes);
    free(self->shares);
    free(self->tasks);
    view_free(&self->input);
    view_free(&self->output);
    view_free(&self->residual);
    backup_free(&self->backup);
    free(self);
}

size_t served_footprint(const served *self)
{
    return self != NULL ? self->backup.memory.capacity : 0;
}

static int64_t unit_of(const batch *self)
{
    return op_params_unit(batch_params(self));
}

static span in_bytes(const batch *self, span units)
{
    return (span){units.start * unit_of(self), units.count * unit_of(self)};
}

bool served_helps(const batch *self, int64_t bytes)
{
    const op_params *params = batch_params(self);

    if (self->served == NULL || params->collective != ROUNDEL_ALLREDUCE ||
        self->team->size < self->topology->size ||
        (self->algorithm != ALGORITHM_AUTO && self->algorithm != ALGORITHM_BANDWIDTH))
        return false;

    size_t width = dtype_bytes(params->wire_dtype != 0 ? params->wire_dtype : params->dtype);
    double sent = (double)bytes * (double)width / (double)dtype_bytes(params->dtype);
    return sent * self->served->saved_part > (double)(2 * self->hop_bytes + LEAST_SAVED_BYTES);
}

static bool reduce_window(batch *self, pass *out);

/* After a window */

static bool go_on(batch *self, pass *out)
{
    served *state = self->served;

    state->window.start += state->window.count;
    if (state->window.start < state->units)
        return reduce_window(self, out);
    self->next = state->then;
    return true;
}

static bool restore(batch *self, pass *out, span bytes)
{
    backup *backup = &self->served->backup;

    (void)out;
    backup_restore(backup, (span){backup->window.start + bytes.start, bytes.count});
    return true;
}

static void drop(server_pool *pool, int server)
{
    const routes *routes = pool->links.routes;
    int member = pool->links.first + server;
    int left = 0;
    roundel_fault why;

    if (pool->is_dropped[server])
        return;
    pool->is_dropped[server] = true;
    fault_set(&why, ROUNDEL_ERROR_PEER_LOST, "lost %s: another rank cannot reach it",
              topology_label(routes->topology, member).string);
    link_monitor_lose(&pool->links, member, &why);
    for (int i = 0; i < pool->links.count; i++)
        left += !pool->is_dropped[i];
    if (pool->options != NULL && routes->rank == 0)
        log_line(pool->options, LOG_WARNING, "%s; the job goes on with %d of its %d servers",
                 link_monitor_loss(&pool->links, member)->message, left, pool->links.count);
}

static bool after_vote(batch *self, pass *out)
{
    served *state = self->served;
    bool is_spoilt = false;

    for (int i = 0; i < count_servers(state); i++) {
        if (state->votes[i] == 0)
            continue;
        is_spoilt |= state->rates[i] > 0;
        state->rates[i] = 0;
        drop(state->pool, i);
    }
    if (!is_spoilt)
        return go_on(self, out);
    divide(state);
    return batch_loop(self, out,
                      (sliced_loop){restore, state->backup.window.count, 2, .then = reduce_window});
}

static bool vote(batch *self, pass *out)
{
    served *state = self->served;
    const link_monitor *links = &state->pool->links;

    for (int i = 0; i < links->count; i++)
        state->votes[i] = link_monitor_loss(links, links->first + i) != NULL;
    self->next = after_vote;
    return move_combine(self, out, state->votes, links->count, ROUNDEL_UINT8, ROUNDEL_MAX);
}

/* A window */

static size_t choose_tick_bytes(const batch *self, const workload *work)
{
    const team *team = self->team;
    const reducer *reducer = work->reducer;
    size_t sent = reducer->forms[reducer->last_hop].bytes;
    int messages = MAX(count_servers(self->served), team->largest_host);
    int64_t least_bytes = MAX((int64_t)messages * SMALLEST_MESSAGE_BYTES, 6 * self->hop_bytes);
    size_t units = MAX((size_t)work->elements.count / WANTED_CHUNKS, (size_t)least_bytes / sent);

    return MIN(units * reducer->forms[parts_widest_form(work)].bytes, self->tick_bytes);
}

static bool add_tasks(const batch *self, pass *out, const workload *work)
{
    const served *state = self->served;

    for (int i = 0; i < count_servers(state); i++) {
        server_task *task = &state->tasks[i];
        pending_send send = {{.data = (char *)task, .end = sizeof *task},
                             .peer = state->pool->links.first + i};

        if (state->shares[i].from == state->shares[i].to)
            continue;
        task->params = *batch_params(self);
        task->units = work->elements;
        task->tick_bytes = work->tick_bytes;
        task->share = state->shares[i];
        if (!array_push(&out->headers, send))
            return false;
    }
    return true;
}

static bool reduce_window(batch *self, pass *out)
{
    served *state = self->served;
    int64_t left = state->units - state->window.start;
    workload work = workload_of(self, out, 0);

    /* The windows are alike, so that the last is not too small for the servers. */
    state->window.count = DIVIDE_UP(left, DIVIDE_UP(left * unit_of(self), WINDOW_BYTES));
    work.elements = state->window;
    reducer_init(&out->reducer, self->kernels, batch_params(self), self->team);
    if (!view_copy(&out->input, &state->input) || !view_copy(&out->output, &state->output) ||
        !view_copy(&out->residual, &state->residual))
        return false;
    if (!served_helps(self, state->window.count * unit_of(self))) {
        self->next = go_on;
        reduce_by_parts(&out->schedule, &work, EVERY_RANK);
        return true;
    }

    work.tick_bytes = choose_tick_bytes(self, &work);
    allreduce_through_servers(&out->schedule, &work, state->shares, count_servers(state));
    out->backup = &state->backup;
    out->chunks = parts_chunks(&work);
    self->next = vote;
    return backup_set_window(&state->backup, in_bytes(self, state->window)) &&
           (self->team->index > 0 || add_tasks(self, out, &work));
}

bool served_begin(batch *self, pass *out, int64_t bytes)
{
    served *state = self->served;

    state->units = bytes / unit_of(self);
    state->window = (span){0};
    state->then = self->next;
    return view_copy(&state->input, &out->input) && view_copy(&state->output, &out->output) &&
           view_copy(&state->residual, &out->residual) &&
           backup_choose(&state->backup, &out->input, &out->output, &out->residual) &&
           reduce_window(self, out);
}
