/* The device's one kernel is a DeepCopy that keeps the compute stream busy first, so that tests can
 * have an input that is late. TensorFlow runs any arithmetic on the CPU, and copies. */
#include <unistd.h>

#include "device.h"

enum {
    /* Much longer than ranks take to agree on a collective, also on a busy machine. */
    DELAY_MICROSECONDS = 100000
};

ROUNDEL_API void TF_InitKernel(void);

static void delay(void *unused)
{
    (void)unused;
    usleep(DELAY_MICROSECONDS);
}

static void copy_late(tf_context *context, const tf_tensor *input, tf_status *status)
{
    cudaStream_t stream = tf.GetStream(context, status);
    size_t bytes = tf.TensorByteSize(input);
    int64_t shape[ROUNDEL_MAX_DIMENSIONS];

    if (tf_failed(status) || tf.NumDims(input) > ROUNDEL_MAX_DIMENSIONS)
        refuse_call();
    for (int i = 0; i < tf.NumDims(input); i++)
        shape[i] = tf.Dim(input, i);

    tf_tensor *output = tf_new_output(context, 0, shape, tf.NumDims(input), bytes, status);
    if (output == NULL)
        return;
    cudaLaunchHostFunc(stream, delay, NULL);
    cudaMemcpyAsync(tf.TensorData(output), tf.TensorData(input), bytes, cudaMemcpyDeviceToDevice,
                    stream);
    tf.DeleteTensor(output);
}

static void compute_deep_copy(void *kernel, tf_context *context)
{
    tf_status *status = tf.NewStatus();
    tf_tensor *input = NULL;

    (void)kernel;
    tf.GetInput(context, 0, &input, status);
    if (input != NULL) {
        copy_late(context, input, status);
        tf.DeleteTensor(input);
    }
    if (tf_failed(status))
        tf.OpKernelContext_Failure(context, status);
    tf.DeleteStatus(status);
}

void TF_InitKernel(void)
{
    tf_status *status = tf.NewStatus();
    tf_kernel_builder *builder =
        tf.NewKernelBuilder("DeepCopy", "GPU", NULL, compute_deep_copy, NULL);

    tf.RegisterKernelBuilder("DeepCopy", builder, status);
    if (tf_failed(status))
        refuse_call();
    tf.DeleteStatus(status);
}
