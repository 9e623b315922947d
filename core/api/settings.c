#include "settings.h"

roundel_status load_settings(options *options, instruction_set *instructions,
                             const char *const *overrides, roundel_fault *fault)
{
    if (options_load(options, overrides, fault) != ROUNDEL_OK)
        return fault->status;

    *instructions = kernels_choose((instruction_set)options->kernels);
    if (kernels_for(*instructions) == NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "ROUNDEL_KERNELS=%s: this processor cannot run them; its best is %s",
                    instruction_set_names[*instructions],
                    instruction_set_names[kernels_choose(INSTRUCTIONS_AUTO)]);
    return ROUNDEL_OK;
}
