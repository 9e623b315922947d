#include "xla.h"

#include "calls.h"
#include "glue.h"

#define ON_CPU(name) &&xla_register_target("roundel_" #name, (void *)xla_##name##_on_cpu, "Host")
#define ON_GPU(name) &&xla_register_target("roundel_" #name, (void *)xla_##name##_on_gpu, "CUDA")

bool xla_register_for_cpu(void)
{
    xla_set_failure = xla_fail_call;
    return true XLA_CALLS(ON_CPU);
}

/* XLA puts a call of this kind into a command buffer only if a debug option names its target. That
 * is needed, since a replay would not negotiate with the other ranks. */
bool xla_register_for_gpu(void)
{
    return true XLA_CALLS(ON_GPU);
}
