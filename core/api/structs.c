#include "structs.h"

#include <string.h>

#include "version.h"

/* No version's structs will come near it, so a larger size is an uninitialised one. */
enum {
    MAX_STRUCT_BYTES = 4096
};

static roundel_status check_size(size_t given, size_t first_size, const char *type,
                                 roundel_fault *fault)
{
    if (given < first_size || given > MAX_STRUCT_BYTES)
        return fail(fault, ROUNDEL_ERROR_INVALID, "struct_size is %zu; set it to sizeof(%s)", given,
                    type);
    return ROUNDEL_OK;
}

roundel_status adopt_struct(void *out, size_t size, size_t first_size, const void *in,
                            const char *type, roundel_fault *fault)
{
    const unsigned char *bytes = in;
    size_t given = *(const size_t *)in;

    if (check_size(given, first_size, type, fault) != ROUNDEL_OK)
        return fault->status;
    for (size_t i = size; i < given; i++) {
        if (bytes[i] != 0)
            return fail(fault, ROUNDEL_ERROR_INVALID,
                        "this %s sets a field that Roundel %s does not have; upgrade the library",
                        type, VERSION_TEXT);
    }
    memset(out, 0, size);
    memcpy(out, in, MIN(given, size));
    return ROUNDEL_OK;
}

roundel_status fill_struct(void *out, const void *in, size_t size, size_t first_size,
                           const char *type, roundel_fault *fault)
{
    size_t given = *(size_t *)out;

    if (check_size(given, first_size, type, fault) != ROUNDEL_OK)
        return fault->status;
    memset(out, 0, given);
    memcpy(out, in, MIN(given, size));
    *(size_t *)out = given;
    return ROUNDEL_OK;
}
