/* The store behind the callbacks in a roundel_config. */
#include "store.h"

static roundel_status post(store *self, const notice_text *notice, roundel_fault *fault)
{
    if (self->config->store_set(STORE_KEY, notice->string, self->config->store_user) < 0)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "config.store_set failed for \"" STORE_KEY "\"");
    return ROUNDEL_OK;
}

static roundel_status fetch(store *self, notice_text *out, roundel_fault *fault)
{
    int found = self->config->store_get(STORE_KEY, out->string, sizeof out->string,
                                        self->config->store_user);

    if (found < 0)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "config.store_get failed for \"" STORE_KEY "\"");
    if (found == 0)
        out->string[0] = '\0';
    return ROUNDEL_OK;
}

roundel_status store_of_caller(store *out, const roundel_config *config, roundel_fault *fault)
{
    if (config->store_set == NULL || config->store_get == NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "config.store_set and config.store_get go together, but one is NULL");
    *out = (store){post, fetch, .name = {"the caller's store"}, .config = config};
    return ROUNDEL_OK;
}
