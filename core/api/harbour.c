#include "harbour.h"

#include "transfer/modules.h"

void harbour_close(harbour *self)
{
    if (self->is_open)
        self->transport.close(self->port.link);
}

static roundel_status load_transport(harbour *self, roundel_fault *fault)
{
    roundel_fault ignored;

    self->transport = self->job->module;
    if (self->transport.device != NULL)
        return ROUNDEL_OK;
    if (self->options->transport.choice == TRANSPORT_AUTO &&
        module_load(self->options, "nccl", &self->transport, &ignored) == ROUNDEL_OK)
        return ROUNDEL_OK;
    if (module_load(self->options, "cuda", &self->transport, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "memory is cuda, which is unavailable: %s",
                    fault->message);
    return ROUNDEL_OK;
}

static roundel_status open_port(harbour *self, int ordinal, roundel_fault *fault)
{
    roundel_link_config config = {
        .struct_size = sizeof config,
        .rank = self->job->routes.rank,
        .size = self->job->topology.size,
        .hosts = self->job->topology.hosts,
        .address = "",
        .timeout = self->options->timeout,
        .start_timeout = self->options->start_timeout,
        .device = ordinal,
    };

    self->port = (port){.transport = &self->transport, .ordinal = ordinal};
    if (load_transport(self, fault) != ROUNDEL_OK)
        return fault->status;
    return self->transport.open(&config, &self->port.card, &self->port.link, fault);
}

static roundel_status enter_port(harbour *self, int ordinal, roundel_fault *fault)
{
    if (self->port.link == NULL)
        return open_port(self, ordinal, fault);
    if (self->port.ordinal != ordinal)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "device is %d, but this rank has used device %d; a group has one on each rank",
                    ordinal, self->port.ordinal);
    return ROUNDEL_OK;
}

static roundel_status check_buffer(const port *port, const char *field, const void *data,
                                   roundel_fault *fault)
{
    if (data != NULL && port_device(port)->check(port->link, data, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "%s %s", field, fault->message);
    return ROUNDEL_OK;
}

/* An op group's first request runs first, so its fence serves all that would have the same. */
static bool shares_fence(const request *first, const request *other)
{
    return other != first && first->berth.port != NULL &&
           first->berth.stream == other->berth.stream &&
           first->berth.ready_event == other->berth.ready_event;
}

static roundel_status admit(harbour *self, const request *first, request *each,
                            roundel_fault *fault)
{
    const port *port = &self->port;
    berth *berth = &each->berth;
    bool has_own_output = each->output != each->input && each->allocate == NULL;

    if (enter_port(self, berth->ordinal, fault) != ROUNDEL_OK ||
        (each->count > 0 && check_buffer(port, "input", each->input, fault) != ROUNDEL_OK) ||
        (each->count > 0 && has_own_output &&
         check_buffer(port, "output", each->output, fault) != ROUNDEL_OK))
        return fault->status;

    berth->port = port;
    berth->range = port_begin_range(port, each->key.length > 0 ? each->key.name
                                                               : traits_of(&each->signature)->name);
    if (shares_fence(first, each))
        return ROUNDEL_OK;
    return port_device(port)->fence(port->link, berth->stream, berth->ready_event,
                                    &berth->fences[FENCE_OF_SUBMIT], fault);
}

static roundel_status admit_unit(harbour *self, request *first, roundel_fault *fault)
{
    for (request *each = first; each != NULL; each = each->next) {
        if (each->signature.params.memory == ROUNDEL_MEMORY_HOST ||
            admit(self, first, each, fault) == ROUNDEL_OK)
            continue;

        roundel_fault cause = *fault;
        text out = TEXT_IN(fault->message);
        describe_operation(&out, each->signature.params.collective, &each->key);
        text_add(&out, ": %s", cause.message);
        for (; first != each->next; first = first->next)
            berth_unfence(&first->berth);
        return fault->status;
    }
    return ROUNDEL_OK;
}

static bool uses_a_device(const request *each)
{
    while (each != NULL && each->signature.params.memory == ROUNDEL_MEMORY_HOST)
        each = each->next;
    return each != NULL;
}

/* Only an op group that is accepted decides the rank's device, since a refused one may have named
 * the wrong one. Until then, the port is for the thread that holds the mutex. */
roundel_status harbour_admit(harbour *self, request *first, roundel_fault *fault)
{
    if (!uses_a_device(first))
        return ROUNDEL_OK;
    if (self->is_open)
        return admit_unit(self, first, fault);

    pthread_mutex_lock(&self->mutex);
    roundel_status status = admit_unit(self, first, fault);
    if (status == ROUNDEL_OK) {
        self->is_open = true;
    } else if (!self->is_open && self->port.link != NULL) {
        self->transport.close(self->port.link);
        self->port.link = NULL;
    }
    pthread_mutex_unlock(&self->mutex);
    return status;
}
