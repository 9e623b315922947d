/* The custom calls as handlers of XLA's FFI, for JAX. Each has one attribute, which is its text. */
#include <stdlib.h>

#include "calls.h"
#include "ffi.h"

typedef struct outcome {
    const ffi_api *api;
    ffi_error *error;
} outcome;

static void set_failure(void *status, const char *message)
{
    outcome *self = status;
    ffi_error_arguments arguments = {{sizeof arguments, NULL}, message, FFI_UNKNOWN_ERROR};

    if (self->error == NULL)
        self->error = self->api->create_error(&arguments);
}

/* XLA refuses a handler whose version is not close to its own. Only fields that every version has
 * are used here, so it is told its own. No trait is claimed, since a replay from a command buffer
 * would not negotiate with the other ranks. */
static bool answer_query(const ffi_frame *frame)
{
    const ffi_extension *query = frame->head.extension;

    if (query == NULL || query->type != FFI_METADATA_EXTENSION)
        return false;
    query->metadata->version =
        (ffi_version){{sizeof(ffi_version), NULL}, 0, frame->api->version.minor};
    query->metadata->traits = 0;
    return true;
}

/* It leaves out XLA's own token, which orders the calls and has no memory. */
static void **list_memory(const ffi_buffers *buffers, void **out)
{
    for (int64_t i = 0; i < buffers->count; i++) {
        if (buffers->items[i]->dtype != FFI_TOKEN)
            *out++ = buffers->items[i]->data;
    }
    return out;
}

static ffi_error *handle(ffi_frame *frame, xla_cpu_call *on_cpu, xla_gpu_call *on_gpu)
{
    if (answer_query(frame))
        return NULL;

    outcome status = {frame->api, NULL};
    const ffi_string *text = frame->attributes.values[0];
    void **operands =
        calloc((size_t)(frame->operands.count + frame->results.count), sizeof(void *));
    if (operands == NULL) {
        set_failure(&status, "roundel: out of memory");
        return status.error;
    }

    void **results = list_memory(&frame->operands, operands);
    ffi_stream_arguments stream = {{sizeof stream, NULL}, frame->context, NULL};
    (void)list_memory(&frame->results, results);
    if (on_cpu != NULL)
        on_cpu(results, (const void **)operands, text->data, text->length, &status);
    else if ((status.error = frame->api->get_stream(&stream)) == NULL)
        on_gpu(stream.stream, operands, text->data, text->length, &status);
    free((void *)operands);
    return status.error;
}

#define HANDLER(name, ...)                                                                         \
    ROUNDEL_API ffi_handler name;                                                                  \
    ffi_error *name(ffi_frame *frame)                                                              \
    {                                                                                              \
        return handle(frame, __VA_ARGS__);                                                         \
    }
#define HANDLERS(name)                                                                             \
    HANDLER(roundel_##name##_on_cpu, xla_##name##_on_cpu, NULL)                                    \
    HANDLER(roundel_##name##_on_cuda, NULL, xla_##name##_on_gpu)

XLA_CALLS(HANDLERS)

/* The extension has connected already, and would have refused a library that lacks the table. */
__attribute__((constructor)) static void connect_runtime(void)
{
    runtime = roundel_plugin_connect(ROUNDEL_PLUGIN_ABI);
    xla_set_failure = set_failure;
}
