#include "staging.h"

#include <stdlib.h>

#include "collectives/collectives.h"

enum {
    POOL_BYTES = 32 << 20
};

void staging_free(staging *self)
{
    copy_list_free(&self->uploads);
    copy_list_free(&self->downloads);
    if (!self->is_pool_pinned)
        free(self->pool.data);
}

/* The upload comes first, since it frees the memory that the download fills. */
static int make_copies(batch *batch, roundel_fault *fault)
{
    staging *self = batch->hooks.context;
    int result = copy_list_run(&self->uploads, self->device, fault);

    return result > 0 ? copy_list_run(&self->downloads, self->device, fault) : result;
}

/* In windows */

static bool goes_in_windows(const op_params *params)
{
    const collective_traits *traits = collective_traits_of(params->collective);

    return !traits->reshapes && params->reduction != ROUNDEL_ADASUM;
}

/* The part of one tensor that lies in one window. */
typedef struct overlap {
    request *owner;
    int64_t in_tensor;
    int64_t in_window;
    int64_t bytes;
    char *on_host;
} overlap;

typedef bool overlap_visitor(batch *batch, pass *out, overlap part);

static bool visit_window(staging *self, batch *batch, pass *out, int64_t window,
                         overlap_visitor *visit)
{
    char *memory = offset_by(self->pool.data, window % 2 * STAGING_WINDOW_BYTES);
    int64_t position = -window * STAGING_WINDOW_BYTES;

    EACH_REQUEST (batch) {
        int64_t start = MAX(position, 0);
        int64_t end = MIN(position + request_bytes(each), STAGING_WINDOW_BYTES);
        overlap part = {each, start - position, start, end - start, NULL};

        position += batch_padded(batch, request_bytes(each));
        if (part.bytes <= 0)
            continue;
        part.on_host = offset_by(memory, start);
        if (!visit(batch, out, part))
            return false;
    }
    return true;
}

static bool is_broadcast(const request *self)
{
    return !traits_of(&self->signature)->reduces;
}

static bool is_root(const request *self)
{
    return self->signature.params.root == self->team->rank;
}

static bool add_download(batch *batch, pass *out, overlap part)
{
    staging *self = batch->hooks.context;

    (void)out;
    return (is_broadcast(part.owner) && !is_root(part.owner)) ||
           copy_list_add(&self->downloads,
                         (piece){offset_by(part.owner->input, part.in_tensor), part.bytes},
                         part.on_host);
}

static bool add_to_views(batch *batch, pass *out, overlap part)
{
    const request *owner = part.owner;

    return batch_add_residual(batch, out, part.in_window, part.owner,
                              (span){part.in_tensor, part.bytes}) &&
           view_add(&out->input, part.in_window, owner->input != NULL ? part.on_host : NULL,
                    part.bytes) &&
           (owner->signature.params.collective == ROUNDEL_SEND ||
            view_add(&out->output, part.in_window, owner->output != NULL ? part.on_host : NULL,
                     part.bytes));
}

static bool add_upload(batch *batch, pass *out, overlap part)
{
    staging *self = batch->hooks.context;
    const request *owner = part.owner;

    (void)out;
    return (is_broadcast(owner) && is_root(owner) && owner->output == owner->input) ||
           copy_list_add(&self->uploads,
                         (piece){offset_by(owner->output, part.in_tensor), part.bytes},
                         part.on_host);
}

/* The first download runs even with nothing to copy, since the rest of a grouped submit relies on
 * its fences. */
static bool advance_windows(batch *batch, pass *out)
{
    staging *self = batch->hooks.context;
    int64_t count = DIVIDE_UP(self->batch_bytes, STAGING_WINDOW_BYTES);
    int64_t next = self->window++;

    batch->next = next <= count ? advance_windows : NULL;
    batch->pending_call = make_copies;
    batch->call_runs_beside_pass = true;
    if (next >= 2 && !(visit_window(self, batch, out, next - 2, add_upload) &&
                       copy_list_seal(&self->uploads, COPY_UP, batch)))
        return false;
    if (next < MAX(count, 1) && !(visit_window(self, batch, out, next, add_download) &&
                                  copy_list_seal(&self->downloads, COPY_DOWN, batch)))
        return false;
    if (next < 1 || next > count)
        return true;
    return visit_window(self, batch, out, next - 1, add_to_views) &&
           schedule_dense(
               batch, out,
               MIN(self->batch_bytes - (next - 1) * STAGING_WINDOW_BYTES, STAGING_WINDOW_BYTES));
}

/* Whole */

/* It lasts as long as the batch. NULL if memory ran out. */
static char *take_host_memory(staging *self, batch *batch, int64_t bytes)
{
    int64_t start = self->pool_used;

    if (self->pool.data == NULL || bytes > self->pool.bytes - start)
        return batch_allocate(batch, bytes, 1);
    self->pool_used += ROUND_UP(bytes, CACHE_LINE);
    return (char *)self->pool.data + start;
}

static bool place_result(batch *batch, request *owner, piece place, char **out)
{
    staging *self = batch->hooks.context;

    place.data = device_admit_result(owner, place);
    *out = take_host_memory(self, batch, place.bytes);
    return *out != NULL && copy_list_add(&self->uploads, place, *out);
}

static bool upload_whole(batch *batch, pass *out)
{
    staging *self = batch->hooks.context;

    (void)out;
    batch->pending_call = make_copies;
    return copy_list_seal(&self->uploads, COPY_UP, batch);
}

/* An output with the input's shape shares its copy. The others go through place_result(). */
static bool run_whole(batch *batch, pass *out)
{
    staging *self = batch->hooks.context;

    EACH_REQUEST (batch) {
        piece place = {each->output, request_bytes(each)};

        if (traits_of(&each->signature)->reshapes || each->output == NULL)
            continue;
        each->output = (void *)each->input;
        if (!copy_list_add(&self->uploads, place, each->output))
            return false;
    }
    batch->last = upload_whole;
    return first_phase_of(batch_params(batch))(batch, out);
}

static bool download_whole(batch *batch, pass *out)
{
    staging *self = batch->hooks.context;

    (void)out;
    EACH_REQUEST (batch) {
        piece place = {(void *)each->input, request_bytes(each)};
        void *copy = place.data != NULL ? take_host_memory(self, batch, place.bytes) : NULL;

        if (place.data != NULL && (copy == NULL || !copy_list_add(&self->downloads, place, copy)))
            return false;
        each->input = copy;
    }
    batch->pending_call = make_copies;
    batch->next = run_whole;
    return copy_list_seal(&self->downloads, COPY_DOWN, batch);
}

/* Starting */

static int pin_pool(batch *batch, roundel_fault *fault)
{
    staging *self = batch->hooks.context;

    return device_calls(self->device)->pin(self->device->link, &self->pool, fault);
}

static bool make_pool(staging *self, batch *batch)
{
    self->pool.bytes = POOL_BYTES;
    self->is_pool_pinned = DEVICE_HAS(self->device, pin);
    if (self->is_pool_pinned)
        batch->pending_call = pin_pool;
    else
        self->pool.data = malloc(POOL_BYTES);
    return self->is_pool_pinned || self->pool.data != NULL;
}

bool staging_begin(staging *self, const device *device, batch *batch)
{
    self->device = device;
    self->pool_used = self->window = self->batch_bytes = 0;
    EACH_REQUEST (batch)
        self->batch_bytes += batch_padded(batch, request_bytes(each));

    batch->hooks = (batch_hooks){.place_result = place_result, .context = self};
    batch->next = goes_in_windows(batch_params(batch)) ? advance_windows : download_whole;
    return device == NULL || self->pool.data != NULL || make_pool(self, batch);
}
