/* A device's batch by way of host memory: its inputs are copied down, it runs as any other batch
 * does, and its results are copied up. */
#include "collectives.h"
#include "offload.h"

static bool note_copy(offload *offload, piece on_device, void *on_host)
{
    return on_device.data == NULL || on_device.bytes == 0 ||
           (array_push(&offload->on_device, on_device) &&
            array_push(&offload->on_host, (piece){on_host, on_device.bytes}));
}

static int download(batch *self, roundel_fault *fault)
{
    const port *port = self->offload->routes->port;

    return port_device(port)->download(port->link, &self->offload->task, fault);
}

static int upload(batch *self, roundel_fault *fault)
{
    const port *port = self->offload->routes->port;

    return port_device(port)->upload(port->link, &self->offload->task, fault);
}

/* Even with nothing to copy, since the rest of a grouped submit relies on its fences. */
static bool copy_noted(batch *self, errand *way)
{
    offload *offload = self->offload;
    roundel_task *task = &offload->task;

    if (offload->routes->port == NULL)
        return true;
    if (!task_describe(self, ROUNDEL_BROADCAST))
        return false;
    task->width = offload->on_host.count;
    task->inputs = way == download ? offload->on_device.items : offload->on_host.items;
    task->outputs = way == download ? offload->on_host.items : offload->on_device.items;
    self->errand = way;
    return true;
}

static void forget_copies(offload *offload)
{
    offload->on_device.count = 0;
    offload->on_host.count = 0;
}

char *stage_result(batch *self, piece place)
{
    char *twin = batch_allocate(self, place.bytes, 1);

    return twin != NULL && note_copy(self->offload, place, twin) ? twin : NULL;
}

static bool copy_results_up(batch *self, pass *out)
{
    (void)out;
    return copy_noted(self, upload);
}

/* An output with the input's shape shares its copy. The others come from batch_result(). */
static bool run_on_host(batch *self, pass *out)
{
    forget_copies(self->offload);
    EACH_REQUEST (self) {
        piece place = {each->output, request_bytes(each)};

        if (traits_of(&each->signature)->reshapes || each->output == NULL)
            continue;
        each->output =
            each->input != NULL ? (void *)each->input : batch_allocate(self, place.bytes, 1);
        if (each->output == NULL || !note_copy(self->offload, place, each->output))
            return false;
    }
    self->last = copy_results_up;
    return first_phase_of(batch_params(self))(self, out);
}

bool begin_staged(batch *self, pass *out)
{
    (void)out;
    forget_copies(self->offload);
    EACH_REQUEST (self) {
        piece place = {(void *)each->input, request_bytes(each)};
        void *twin = place.data != NULL ? batch_allocate(self, place.bytes, 1) : NULL;

        if (place.data != NULL && (twin == NULL || !note_copy(self->offload, place, twin)))
            return false;
        each->input = twin;
    }
    self->next = run_on_host;
    return copy_noted(self, download);
}
