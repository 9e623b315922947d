#include "place.h"

#include <string.h>

#include "calls.h"

static void write_place(tf_context *context, int process_set, tf_status *status)
{
    int32_t facts[PLACE_FACTS];
    roundel_status found = read_place(process_set, facts);

    if (found != ROUNDEL_OK) {
        tf_fail(status, code_from(found), runtime->last_error());
        return;
    }

    const int64_t count = PLACE_FACTS;
    tf_tensor *output = tf_new_output(context, 0, &count, 1, sizeof facts, status);
    if (output != NULL) {
        memcpy(tf.TensorData(output), facts, sizeof facts);
        tf.DeleteTensor(output);
    }
}

void compute_place(void *kernel, tf_context *context)
{
    tf_status *status = tf.NewStatus();
    tf_tensor *id = NULL;

    (void)kernel;
    tf.GetInput(context, 0, &id, status);
    if (id != NULL) {
        write_place(context, tf.TensorElementCount(id) == 1 ? *(int32_t *)tf.TensorData(id) : -1,
                    status);
        tf.DeleteTensor(id);
    }
    if (tf_failed(status))
        tf.OpKernelContext_Failure(context, status);
    tf.DeleteStatus(status);
}
