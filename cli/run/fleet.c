#include "fleet.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "descriptor.h"
#include "handshake.h"

static void report(fleet *self, int status, const char *message)
{
    self->is_recalled = true;
    self->on_trouble(self->audience.user, status, message);
}

static seat seat_of(const fleet *self, const host *at, int local_rank)
{
    seat seat = {at->first_rank + local_rank, self->plan->size, local_rank,
                 .local_size = at->slots};

    for (const host *each = self->hosts; each < self->hosts + self->host_count; each++) {
        seat.cross_rank += each->slots > local_rank && each < at;
        seat.cross_size += each->slots > local_rank;
    }
    return seat;
}

static const whereabouts *first_elsewhere(const fleet *self)
{
    for (size_t i = 0; i < self->remotes.count; i++)
        if (!reception_is_one_host(&self->place, &self->remotes.items[i]->place))
            return &self->remotes.items[i]->place;
    return NULL;
}

/* Towards another host, this one has the address from which it would call that host. */
static roundel_status find_own_address(const fleet *self, endpoint_text *out, roundel_fault *fault)
{
    const whereabouts *other = first_elsewhere(self);
    endpoint far;
    endpoint near;
    bool has_route =
        other && endpoint_parse(&far, other->address.string, 0) && endpoint_facing(&far, &near);

    return reception_address(has_route ? &near : NULL, out, fault);
}

/* The remotes are in the hosts' order, and at most one host is this one. */
static whereabouts *place_of(fleet *self, const host *at)
{
    size_t index = (size_t)(at - self->hosts);

    if (at->is_local)
        return &self->place;
    if (index == self->remotes.count || self->remotes.items[index]->host != at)
        index--;
    return &self->remotes.items[index]->place;
}

/* Only a note, since containers on one network may each have devices of their own. */
static void note_second_name(fleet *self, const host *at)
{
    for (const host *each = self->hosts; each < at; each++) {
        if (reception_is_one_host(place_of(self, each), place_of(self, at))) {
            console_say(self->out,
                        "note: %s and %s are one host, whose ranks then repeat each LOCAL_RANK; "
                        "give it one name",
                        each->name, at->name);
            return;
        }
    }
}

/* Ranks that call their own host for rank 0 would wait for all of the start timeout. */
static roundel_status survey_hosts(fleet *self, roundel_fault *fault)
{
    const whereabouts *first = place_of(self, self->hosts);

    for (const host *each = self->hosts; each < self->hosts + self->host_count; each++) {
        whereabouts *place = place_of(self, each);
        /* As USER@HOST, this one is called too, perhaps over loopback, which tells its agent
         * nothing. */
        bool is_here = each->is_local || reception_is_one_host(place, &self->place);

        if (is_here && self->host_count > 1 &&
            find_own_address(self, &place->address, fault) != ROUNDEL_OK)
            return fail(fault, fault->status, "%s: %s", each->name, fault->message);
        if (reception_leads_back(place, first))
            return fail(fault, ROUNDEL_ERROR_INVALID,
                        "%s and %s both give the address %s, so their ranks cannot meet; set "
                        "--network-interface to an interface or a subnet that links all hosts",
                        self->hosts[0].name, each->name, first->address.string);
        note_second_name(self, each);
    }
    return ROUNDEL_OK;
}

static roundel_status export_reception(fleet *self, roundel_fault *fault)
{
    const char *address = place_of(self, self->hosts)->address.string;
    int port = 0;

    if (!self->hosts[0].is_local)
        port = self->remotes.items[0]->port;
    else if (reception_reserve(self->host_count == 1, &self->reservation, &port, fault) !=
             ROUNDEL_OK)
        return fail(fault, fault->status, "%s: %s", self->hosts[0].name, fault->message);
    if (setenv("MASTER_ADDR", address, 1) != 0 || !export_number("MASTER_PORT", port))
        return fail_errno(fault, "cannot set the environment");
    if (self->plan->is_verbose)
        console_say(self->out, "the ranks meet at %s port %d", address, port);
    return ROUNDEL_OK;
}

static void start_there(fleet *self, remote *there)
{
    remote_export(there, "MASTER_ADDR");
    remote_export(there, "MASTER_PORT");
    for (int i = 0; i < there->host->slots; i++) {
        seat seat = seat_of(self, there->host, i);

        remote_start(there, &seat);
    }
}

static void start_here(fleet *self, const host *here)
{
    roundel_fault fault;
    int status = 0;

    if (setenv("HOROVOD_HOSTNAME", here->name, 1) != 0) {
        fault_set_from_errno(&fault, "cannot set the environment");
        status = EXIT_FAILURE;
    }
    for (int i = 0; i < here->slots && status == 0; i++) {
        seat seat = seat_of(self, here, i);

        status = squad_start(&self->here, &seat, self->plan->command, self->plan->binds,
                             seat.rank == 0 ? INPUT_INHERITED : INPUT_NONE, &fault);
    }
    if (status != 0 && self->remotes.count > 0)
        fault_set(&fault, fault.status, "%s: %s", here->name, fault.message);
    if (status != 0)
        report(self, status, fault.message);
}

static void start_if_all_are_ready(fleet *self)
{
    roundel_fault fault;

    if (self->is_recalled || self->ready_count < self->remotes.count)
        return;
    if (survey_hosts(self, &fault) != ROUNDEL_OK || export_reception(self, &fault) != ROUNDEL_OK) {
        report(self, EXIT_FAILURE, fault.message);
        return;
    }
    for (size_t i = 0; i < self->remotes.count; i++)
        start_there(self, self->remotes.items[i]);
    for (size_t i = 0; i < self->host_count; i++)
        if (self->hosts[i].is_local)
            start_here(self, &self->hosts[i]);
}

static void on_ready(remote *there)
{
    fleet *self = there->user;

    if (self->plan->is_verbose)
        console_say(self->out, "%s is ready, at %s", there->host->name,
                    there->place.address.string);
    self->ready_count++;
    start_if_all_are_ready(self);
}

static void on_trouble(remote *there, int status, const char *message)
{
    report(there->user, status, message);
}

static void on_tick(uv_timer_t *ticker)
{
    fleet *self = ticker->data;

    for (size_t i = 0; i < self->remotes.count; i++)
        remote_tick(self->remotes.items[i]);
}

int fleet_call(fleet *self, const remote *blank, remote **out, roundel_fault *fault)
{
    remote *there = *out = malloc(sizeof *there);

    if (!there || !array_push(&self->remotes, there)) {
        free(there);
        *out = NULL;
        return fail_no_memory(fault) != ROUNDEL_OK;
    }
    *there = *blank;
    if (!uv_is_active((uv_handle_t *)&self->ticker))
        (void)uv_timer_start(&self->ticker, on_tick, TICK_MILLISECONDS, TICK_MILLISECONDS);

    int status = remote_call(there, self->here.loop, self->here.file_limit, fault);
    if (status == 0 && !array_push(&self->here.outsiders.ids, there->ssh))
        status = fail_no_memory(fault) != ROUNDEL_OK;
    if (status != 0)
        remote_hang_up(there);
    return status;
}

static void free_remote(remote *there)
{
    channel_free(&there->agent);
    free(there);
}

void fleet_forget(fleet *self, remote *spent)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->remotes.count; i++)
        if (self->remotes.items[i] != spent)
            self->remotes.items[kept++] = self->remotes.items[i];
    self->remotes.count = kept;
    free_remote(spent);
}

roundel_status fleet_open(fleet *self, uv_loop_t *loop, struct rlimit file_limit,
                          roundel_fault *fault)
{
    const host_list *listed = &self->plan->hosts;
    secret_text secret;

    self->here.loop = loop;
    self->here.audience = &self->audience;
    self->here.file_limit = file_limit;
    self->place = reception_here();
    self->reservation = -1;
    self->only_host = (host){"localhost", self->plan->size, .is_local = true};
    self->hosts = listed->count > 0 ? listed->items : &self->only_host;
    self->host_count = listed->count > 0 ? listed->count : 1;

    if (!secret_invent(&secret) || setenv("ROUNDEL_SECRET", secret.string, 1) != 0)
        return fail_errno(fault, "cannot make a secret");
    if (uv_timer_init(loop, &self->ticker) != 0)
        return fail_no_memory(fault);
    self->ticker.data = self;
    return ROUNDEL_OK;
}

void fleet_launch(fleet *self, uv_loop_t *loop, struct rlimit file_limit)
{
    roundel_fault fault;
    remote *there;
    int status = fleet_open(self, loop, file_limit, &fault) != ROUNDEL_OK;

    for (const host *each = self->hosts; each < self->hosts + self->host_count; each++) {
        if (self->plan->is_verbose)
            console_say(self->out, "%s gets ranks %d to %d%s", each->name, each->first_rank,
                        each->first_rank + each->slots - 1, each->is_local ? "" : ", over ssh");
        if (status == 0 && !each->is_local)
            status = fleet_call(
                self,
                &(remote){self->plan, each, &self->audience, on_ready, on_trouble, .user = self},
                &there, &fault);
    }
    if (status != 0)
        report(self, status, fault.message);
    start_if_all_are_ready(self);
}

static void note_exit(fleet *self, pid_t id, int wait_status)
{
    spared *outsiders = &self->here.outsiders;

    if (self->on_child_exit)
        self->on_child_exit(self->audience.user, id, wait_status);
    squad_note_exit(&self->here, id, wait_status);
    for (size_t i = 0; i < outsiders->ids.count; i++)
        if (outsiders->ids.items[i] == id)
            outsiders->ids.items[i] = outsiders->ids.items[--outsiders->ids.count];
    for (size_t i = 0; i < self->remotes.count; i++)
        if (self->remotes.items[i]->ssh == id)
            remote_note_exit(self->remotes.items[i], wait_status);
}

bool fleet_reap(fleet *self)
{
    int wait_status;
    pid_t id;

    while ((id = waitpid(-1, &wait_status, WNOHANG)) > 0)
        note_exit(self, id, wait_status);
    return id == 0 || errno != ECHILD;
}

static void tell_agents(fleet *self, frame_kind kind, int number)
{
    for (size_t i = 0; i < self->remotes.count; i++)
        if (self->remotes.items[i]->state == REMOTE_STARTED)
            channel_send(&self->remotes.items[i]->agent, kind, number, NULL, 0);
}

void fleet_call_roll(fleet *self)
{
    squad_call_roll(&self->here);
    tell_agents(self, FRAME_ROLL_CALL, 0);
}

void fleet_signal_ranks(fleet *self, int number)
{
    squad_signal_ranks(&self->here, number);
    tell_agents(self, FRAME_SIGNAL_RANKS, number);
}

void fleet_signal_everything(fleet *self, int number)
{
    if (number == SIGSTOP || number == SIGCONT)
        self->is_suspended = number == SIGSTOP;
    squad_signal_everything(&self->here, number);
    tell_agents(self, FRAME_SIGNAL_EVERYTHING, number);
}

void fleet_hang_up(fleet *self, bool all)
{
    self->is_recalled = true;
    for (size_t i = 0; i < self->remotes.count; i++) {
        remote *each = self->remotes.items[i];

        if (each->state == REMOTE_STARTED && all)
            console_say(self->out, "%s has not said that its ranks have ended; its agent ends them",
                        each->host->name);
        if (each->state != REMOTE_STARTED || all)
            remote_hang_up(each);
    }
}

void fleet_each_tap(fleet *self, void (*action)(tap *))
{
    squad_each_tap(&self->here, action);
    for (size_t i = 0; i < self->remotes.count; i++)
        action(&self->remotes.items[i]->agent.in);
}

void fleet_free(fleet *self)
{
    for (size_t i = 0; i < self->remotes.count; i++)
        free_remote(self->remotes.items[i]);
    if (self->hosts)
        descriptor_close(&self->reservation);
    free(self->remotes.items);
    squad_free(&self->here);
}
