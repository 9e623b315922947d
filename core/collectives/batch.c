#include "batch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    /* Some tens of microseconds of work, or a few hundred if every page is new. */
    SLICE_BYTES = 256 << 10,
    /* calloc() may zero, and free() may unmap, in one stretch. glibc maps what is this large
     * anyway, so doing it here costs no more. */
    SMALLEST_MAPPING = 32 << 20,
    /* A multiple of any page size. */
    UNMAPPED_AT_ONCE = 4 << 20
};

void batch_begin(batch *self, phase *first)
{
    self->team = self->requests.head->team;
    self->next = first;
    self->last = NULL;
    self->pending_call = NULL;
    self->call_runs_beside_pass = false;
    self->hooks = (batch_hooks){0};
    self->length = 0;
    EACH_REQUEST (self)
        self->length++;
}

static void release(allocation block)
{
    if (block.mapped_bytes > 0)
        (void)munmap(block.data, block.mapped_bytes);
    else
        free(block.data);
}

void batch_end(batch *self, request_queue *out)
{
    if (self->requests.head != NULL && batch_params(self)->wire_dtype == ROUNDEL_INT8) {
        EACH_REQUEST (self)
            residual_give_back(each);
    }
    queue_splice(out, &self->requests);
    self->loop.count = 0;
    self->mapped_bytes = 0;
    while (self->allocations.count > 0)
        release(self->allocations.items[--self->allocations.count]);
}

void batch_free(batch *self)
{
    free(self->allocations.items);
}

bool batch_loop(batch *self, pass *out, sliced_loop loop)
{
    self->loop = loop;
    return batch_resume(self, out);
}

bool batch_resume(batch *self, pass *out)
{
    sliced_loop *loop = &self->loop;
    int64_t most = (int64_t)(SLICE_BYTES / MAX(loop->item_bytes, 1));
    span items = {loop->done, MIN(loop->count - loop->done, MAX(most, 1))};

    loop->done += items.count;
    if (items.count > 0 && !loop->body(self, out, items))
        return false;
    return batch_is_paused(self) || loop->then == NULL || loop->then(self, out);
}

static allocation obtain(size_t bytes)
{
    if (bytes < SMALLEST_MAPPING)
        return (allocation){calloc(MAX(bytes, 1), 1), 0};

    size_t whole = ROUND_UP(bytes, UNMAPPED_AT_ONCE);
    void *data = mmap(NULL, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return data != MAP_FAILED ? (allocation){data, whole} : (allocation){0};
}

void *batch_allocate(batch *self, int64_t count, size_t item_bytes)
{
    ptrdiff_t bytes;

    if (__builtin_mul_overflow(count, item_bytes, &bytes))
        return NULL;

    allocation block = obtain((size_t)bytes);
    if (block.data == NULL || !array_push(&self->allocations, block)) {
        release(block);
        return NULL;
    }
    self->mapped_bytes += block.mapped_bytes;
    return block.data;
}

void batch_unmap_slice(batch *self)
{
    allocation *block = self->allocations.items;

    while (block->mapped_bytes == 0)
        block++;
    block->mapped_bytes -= UNMAPPED_AT_ONCE;
    self->mapped_bytes -= UNMAPPED_AT_ONCE;
    (void)munmap(block->data + block->mapped_bytes, UNMAPPED_AT_ONCE);
    if (block->mapped_bytes == 0)
        block->data = NULL;
}

bool batch_add_residual(batch *self, pass *out, int64_t position, request *owner, span bytes)
{
    return owner->signature.params.wire_dtype != ROUNDEL_INT8 ||
           (residual_table_lend(self->residuals, owner) &&
            view_add(&out->residual, position, offset_by(residual_of(owner), bytes.start),
                     bytes.count));
}

static char *ask_allocator(request *owner, roundel_result result, int64_t rows, size_t bytes)
{
    int dimensions = result == ROUNDEL_RESULT_INDICES ? 1 : owner->signature.dimensions;
    int64_t shape[ROUNDEL_MAX_DIMENSIONS];
    roundel_fault why;

    memcpy(shape, owner->signature.shape, (size_t)dimensions * sizeof *shape);
    shape[0] = rows;

    char *memory = request_allocate(owner, result, shape, dimensions, bytes);
    if (memory == NULL && bytes > 0) {
        fault_set(&why, ROUNDEL_ERROR_NO_MEMORY, "the allocator gave no memory for %zu bytes%s",
                  bytes, result == ROUNDEL_RESULT_INDICES ? " of indices" : "");
        request_fail(owner, why.status, why.message);
    }
    return memory;
}

static char *use_output(request *owner, int64_t rows, int64_t expected_rows)
{
    roundel_fault why;

    if (rows == expected_rows)
        return owner->output;
    fault_set(&why, ROUNDEL_ERROR_INVALID,
              "the result has %" PRId64 " rows, but without an allocator it must have %" PRId64
              "; set op.allocate",
              rows, expected_rows);
    request_fail(owner, why.status, why.message);
    return NULL;
}

static char *refuse_overlap(request *owner, result_form form, char *memory, size_t row_bytes)
{
    uintptr_t input = (uintptr_t)owner->input;
    uintptr_t input_bytes = (uintptr_t)request_bytes(owner);
    uintptr_t start = (uintptr_t)memory;
    uintptr_t end = start + (uintptr_t)form.rows * row_bytes;

    if (memory == NULL || MAX(start, input) >= MIN(end, input + input_bytes) ||
        (form.works_in_place && input == start + (uintptr_t)form.input_row * row_bytes))
        return memory;
    request_fail(owner, ROUNDEL_ERROR_INVALID,
                 form.works_in_place
                     ? "the input and the result overlap other than at this rank's own rows"
                     : "the input and the result overlap");
    return NULL;
}

bool batch_result(batch *self, request *owner, result_form form, char **out)
{
    bool is_values = form.result == ROUNDEL_RESULT_VALUES;
    size_t row_bytes = is_values ? (size_t)signature_row_bytes(&owner->signature) : sizeof(int64_t);
    size_t bytes = (size_t)form.rows * row_bytes;
    char *memory = NULL;

    if (!owner->is_placeholder && owner->status == ROUNDEL_OK)
        memory = owner->allocate != NULL ? ask_allocator(owner, form.result, form.rows, bytes)
                                         : use_output(owner, form.rows, form.expected_rows);
    memory = refuse_overlap(owner, form, memory, row_bytes);
    if (is_values && self->hooks.place_result != NULL)
        return self->hooks.place_result(self, owner, (piece){memory, (int64_t)bytes}, out);
    *out = memory != NULL ? memory : batch_allocate(self, form.rows, row_bytes);
    return *out != NULL;
}
