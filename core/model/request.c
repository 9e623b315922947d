#include "request.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "roundel: "

static size_t footprint_of(const request *self)
{
    return request_footprint((size_t)self->signature.dimensions, self->key.length);
}

static void copy_shape_and_name(request *self)
{
    int64_t *shape = (int64_t *)(self + 1);
    int dimensions = self->signature.dimensions;

    for (int i = 0; i < dimensions; i++)
        shape[i] = self->signature.shape[i];
    self->signature.shape = shape;
    self->key.name = memcpy(shape + dimensions, self->key.name, self->key.length + 1);
}

request *request_clone(const request *borrowed)
{
    request *copy = malloc(footprint_of(borrowed));

    if (copy == NULL)
        return NULL;
    memcpy(copy, borrowed, sizeof *copy);
    copy_shape_and_name(copy);
    return copy;
}

request_block *request_block_new(size_t bytes)
{
    request_block *self = malloc(sizeof *self + bytes);

    if (self != NULL)
        *self = (request_block){1, (char *)(self + 1)};
    return self;
}

request *request_block_keep(request_block *self)
{
    request *kept = request_block_next(self);

    copy_shape_and_name(kept);
    kept->block = self;
    self->next += footprint_of(kept);
    /* No other thread knows of it yet. */
    atomic_store_explicit(&self->references, self->references + 1, memory_order_relaxed);
    return kept;
}

void request_block_release(request_block *self)
{
    if (atomic_fetch_sub(&self->references, 1) == 1)
        free(self);
}

void request_free(request *self)
{
    if (self->block != NULL)
        request_block_release(self->block);
    else
        free(self);
}

bool key_starts_with(const key *self, const char *prefix)
{
    size_t length = strlen(prefix);

    return length <= self->length && memcmp(self->name, prefix, length) == 0;
}

void describe_operation(text *out, roundel_collective collective, const key *key)
{
    const collective_traits *traits = collective_traits_of(collective);
    const char *kind = traits != NULL ? traits->name : "operation";

    if (key->length > 0)
        text_add(out, "%s %s", kind, quote(key->name).string);
    else if (key->ordinal == ORDINAL_OF_SET_CHANGE || collective == ROUNDEL_JOIN ||
             collective == ROUNDEL_PROBE)
        text_add(out, "%s", traits != NULL ? kind : "a change to the process sets");
    else if (key->ordinal > 0)
        text_add(out, "unnamed %s #%" PRIu64, kind, key->ordinal);
    else
        text_add(out, "unnamed %s", kind);

    if (key->scope >= SCOPE_PAIRS)
        text_add(out, " from rank %d to rank %d", pair_sender(key->scope),
                 pair_receiver(key->scope));
    else if (key->scope != ROUNDEL_ALL_RANKS)
        text_add(out, " in process set %d", (int)key->scope);
}

void request_fail(request *self, roundel_status status, const char *cause)
{
    roundel_fault whole;
    text message = TEXT_IN(whole.message);

    describe_operation(&message, self->signature.params.collective, &self->key);
    text_add(&message, ": %s", cause);
    request_fail_verbatim(self, status, whole.message);
}

void request_fail_verbatim(request *self, roundel_status status, const char *message)
{
    if (self->status != ROUNDEL_OK)
        return;
    self->status = status;
    if (asprintf(&self->message, PREFIX "%s", message) < 0)
        self->message = NULL;
}

const char *request_message(const request *self)
{
    if (self->message != NULL)
        return self->message;
    return self->status == ROUNDEL_OK ? "" : PREFIX "out of memory while describing a failure";
}

const char *request_reason(const request *self)
{
    return request_message(self) + strlen(PREFIX);
}

void request_call_back(const request *self)
{
    callback_begin();
    self->callback(self->status, request_message(self), self->user);
    callback_end();
}

void *request_allocate(const request *self, roundel_result result, const int64_t *shape,
                       int dimensions, size_t bytes)
{
    callback_begin();
    void *memory = self->allocate(result, shape, dimensions, bytes, self->user);
    callback_end();
    return memory;
}
