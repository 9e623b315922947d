#include "device_manager.h"

#include "transfer/modules.h"

void device_manager_init(device_manager *self, const options *options, const topology *topology,
                         int rank, const roundel_transport *module)
{
    *self = (device_manager){options, topology, rank, module, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

static void close_device(device *self)
{
    if (self->link != NULL)
        self->transport.close(self->link);
    self->link = NULL;
}

void device_manager_free(device_manager *self)
{
    close_device(&self->device);
}

device_use device_manager_use(const device_manager *self)
{
    if (self->module->device != NULL)
        return self->module->run != NULL ? DEVICE_ALWAYS : DEVICE_NEVER;
    return self->options->transport.choice == TRANSPORT_AUTO ? DEVICE_WHERE_POSSIBLE : DEVICE_NEVER;
}

static roundel_status load_transport(const device_manager *self, roundel_transport *out,
                                     roundel_fault *fault)
{
    roundel_fault ignored;

    *out = *self->module;
    if (out->device != NULL)
        return ROUNDEL_OK;
    if (self->options->transport.choice == TRANSPORT_AUTO &&
        module_load(self->options, "nccl", out, &ignored) == ROUNDEL_OK)
        return ROUNDEL_OK;
    if (module_load(self->options, "cuda", out, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "memory is cuda, which is unavailable: %s",
                    fault->message);
    return ROUNDEL_OK;
}

static roundel_status open_device(device_manager *self, int ordinal, roundel_fault *fault)
{
    device *opened = &self->device;
    roundel_link_config config = {
        .struct_size = sizeof config,
        .rank = self->rank,
        .size = self->topology->size,
        .hosts = self->topology->hosts,
        .address = "",
        .timeout = self->options->timeout,
        .start_timeout = self->options->start_timeout,
        .device = ordinal,
        .stall_timeout = self->options->stall_timeout,
    };

    *opened = (device){.ordinal = ordinal};
    if (load_transport(self, &opened->transport, fault) != ROUNDEL_OK)
        return fault->status;
    return opened->transport.open(&config, &opened->card, &opened->link, fault);
}

static roundel_status use_device(device_manager *self, int ordinal, roundel_fault *fault)
{
    if (self->device.link == NULL)
        return open_device(self, ordinal, fault);
    if (self->device.ordinal != ordinal)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "device is %d, but this rank has used device %d; a group has one on each rank",
                    ordinal, self->device.ordinal);
    return ROUNDEL_OK;
}

static bool is_on_device(const request *self)
{
    return self->signature.params.memory != ROUNDEL_MEMORY_HOST;
}

static roundel_status admit_all(device_manager *self, request *first, roundel_fault *fault)
{
    for (request *each = first; each != NULL; each = each->next) {
        if (!is_on_device(each) ||
            (use_device(self, each->device.ordinal, fault) == ROUNDEL_OK &&
             device_admit_request(&self->device, first, each, fault) == ROUNDEL_OK))
            continue;

        roundel_fault cause = *fault;
        text out = TEXT_IN(fault->message);
        describe_operation(&out, each->signature.params.collective, &each->key);
        text_add(&out, ": %s", cause.message);
        for (; first != each->next; first = first->next)
            device_release_request(first);
        return fault->status;
    }
    return ROUNDEL_OK;
}

static bool any_is_on_device(const request *each)
{
    while (each != NULL && !is_on_device(each))
        each = each->next;
    return each != NULL;
}

/* Only an op group that is accepted decides the rank's device, since a refused one may have named
 * the wrong one. Until then, the device is for the thread that holds the mutex. */
roundel_status device_manager_admit(device_manager *self, request *first, roundel_fault *fault)
{
    if (!any_is_on_device(first))
        return ROUNDEL_OK;
    if (self->is_open)
        return admit_all(self, first, fault);

    pthread_mutex_lock(&self->mutex);
    roundel_status status = admit_all(self, first, fault);
    if (status == ROUNDEL_OK)
        self->is_open = true;
    else if (!self->is_open)
        close_device(&self->device);
    pthread_mutex_unlock(&self->mutex);
    return status;
}
