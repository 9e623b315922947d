/* The custom calls for the CPU. */
#include "glue.h"
#include "message.h"
#include "place.h"
#include "xla.h"
#include "xla_work.h"

static void on_collective(void **outputs, const void **inputs, const char *description,
                          size_t length, void *status)
{
    xla_collective call;

    if (xla_collective_read(&call, description, length, status)) {
        for (size_t i = 0; i < call.count; i++) {
            call.ops[i].input = inputs[i];
            call.ops[i].output = outputs[i];
        }
        (void)xla_collective_run(&call, status);
        *(int32_t *)outputs[call.count] = 0;
    }
    xla_collective_free(&call);
}

/* The operand is the process set. */
static void on_place(void **outputs, const void **inputs, const char *description, size_t length,
                     void *status)
{
    (void)description;
    (void)length;
    if (read_place(*(const int32_t *)inputs[0], outputs[0]) != ROUNDEL_OK)
        xla_set_failure(status, tf_message_from(runtime->last_error()).string);
    *(int32_t *)outputs[1] = 0;
}

/* The operand is a check's key. */
static void on_turn(void **outputs, const void **inputs, const char *description, size_t length,
                    void *status)
{
    (void)description;
    (void)length;
    (void)status;
    *(int32_t *)outputs[0] = drift_turn(*(const int32_t *)inputs[0]);
    *(int32_t *)outputs[1] = 0;
}

/* The operands are a drift_header and the values, and the text is the labels. */
static void on_compare(void **outputs, const void **inputs, const char *description, size_t length,
                       void *status)
{
    (void)xla_compare_replicas(inputs[0], inputs[1], description, length, status);
    *(int32_t *)outputs[0] = *(int32_t *)outputs[1] = 0;
}

bool xla_register_for_cpu(void)
{
    return xla_register_target("roundel_collective", (void *)on_collective, "Host") &&
           xla_register_target("roundel_place", (void *)on_place, "Host") &&
           xla_register_target("roundel_drift_turn", (void *)on_turn, "Host") &&
           xla_register_target("roundel_compare_replicas", (void *)on_compare, "Host");
}
