/* The custom calls for the CPU. */
#include <string.h>

#include "calls.h"
#include "escape.h"
#include "work.h"

roundel_status read_place(int process_set, int32_t facts[PLACE_FACTS])
{
    roundel_place place = {.struct_size = sizeof place};
    roundel_status status = runtime->place(process_set, &place);
    const int32_t found[PLACE_FACTS] = {place.rank, place.local_rank, place.local_size,
                                        place.set_rank, place.set_size};

    memcpy(facts, found, sizeof found);
    return status;
}

void xla_collective_on_cpu(void **outputs, const void **inputs, const char *description,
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
void xla_place_on_cpu(void **outputs, const void **inputs, const char *description, size_t length,
                      void *status)
{
    (void)description;
    (void)length;
    if (read_place(*(const int32_t *)inputs[0], outputs[0]) != ROUNDEL_OK)
        xla_set_failure(status, escape(runtime->last_error()).string);
    *(int32_t *)outputs[1] = 0;
}

/* The operand is a check's key. */
void xla_drift_turn_on_cpu(void **outputs, const void **inputs, const char *description,
                           size_t length, void *status)
{
    (void)description;
    (void)length;
    (void)status;
    *(int32_t *)outputs[0] = drift_turn(*(const int32_t *)inputs[0]);
    *(int32_t *)outputs[1] = 0;
}

/* The operands are a drift_header and the values, and the text is the labels. */
void xla_compare_replicas_on_cpu(void **outputs, const void **inputs, const char *description,
                                 size_t length, void *status)
{
    (void)xla_compare_replicas(inputs[0], inputs[1], description, length, status);
    *(int32_t *)outputs[0] = *(int32_t *)outputs[1] = 0;
}
