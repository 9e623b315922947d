#include "request.h"

#include <inttypes.h>
#include <stdio.h>

void describe_operation(text *out, roundel_collective collective, const key *key)
{
    const collective_traits *traits = collective_traits_of(collective);
    const char *kind = traits != NULL ? traits->name : "operation";

    if (key->length > 0)
        text_add(out, "%s %s", kind, quote(key->name).string);
    else if (key->ordinal > 0)
        text_add(out, "unnamed %s #%" PRIu64, kind, key->ordinal);
    else
        text_add(out, "unnamed %s", kind);
}

void request_fail(request *self, roundel_status status, const char *cause)
{
    roundel_fault whole;
    text message = TEXT_IN(whole.message);

    describe_operation(&message, self->signature.treatment.collective, &self->key);
    text_add(&message, ": %s", cause);
    request_fail_verbatim(self, status, whole.message);
}

void request_fail_verbatim(request *self, roundel_status status, const char *message)
{
    if (self->status != ROUNDEL_OK)
        return;
    self->status = status;
    if (asprintf(&self->message, "roundel: %s", message) < 0)
        self->message = NULL;
}

const char *request_message(const request *self)
{
    if (self->message != NULL)
        return self->message;
    return self->status == ROUNDEL_OK ? "" : "roundel: out of memory while describing a failure";
}
