/* Registers the ops and their kernels when TensorFlow loads the plugin. */
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"
#include "place.h"
#include "shapes.h"
#include "xla.h"

/* Each list ends in NULL. */
typedef struct op_definition {
    const char *name;
    const char *types;
    const char *inputs[4];
    const char *outputs[3];
    /* The arguments that stay in the host's memory when the op runs on a GPU. */
    const char *on_host[4];
    tf_infer *infer;
    /* NULL for a collective. */
    tf_compute *compute;
} op_definition;

#define LIST_OP(name, infer)                                                                       \
    {                                                                                              \
        name, "T: list(type) >= 1", {"tensors: T"}, {"results: T"}, {0}, infer, NULL               \
    }

static const op_definition definitions[] = {
    LIST_OP("RoundelAllreduce", infer_same),
    LIST_OP("RoundelBroadcast", infer_same),
    LIST_OP("RoundelAllgather", infer_rows),
    LIST_OP("RoundelReducescatter", infer_rows),
    {.name = "RoundelAlltoall",
     .types = "T: type",
     .inputs = {"tensor: T", "splits: int64"},
     .outputs = {"result: T", "received_splits: int64"},
     .on_host = {"splits", "received_splits"},
     .infer = infer_rows_and_list},
    {.name = "RoundelSparseAllreduce",
     .types = "T: type",
     .inputs = {"values: T", "indices: int64", "table_rows: int64"},
     .outputs = {"result: T", "result_indices: int64"},
     .on_host = {"indices", "table_rows", "result_indices"},
     .infer = infer_rows_and_list},
    {.name = "RoundelJoin",
     .outputs = {"last_rank: int32"},
     .on_host = {"last_rank"},
     .infer = infer_scalar},
    {.name = "RoundelPlace",
     .inputs = {"process_set: int32"},
     .outputs = {"place: int32"},
     .on_host = {"process_set", "place"},
     .infer = infer_vector,
     .compute = compute_place},
};

/* What came of loading. The Python package reads these, since a constructor cannot fail. */
ROUNDEL_API char roundel_tensorflow_failure[512];
ROUNDEL_API bool roundel_tensorflow_has_xla;

static void register_op(const op_definition *op, tf_status *status)
{
    tf_op_builder *builder = tf.NewOpDefinitionBuilder(op->name);

    if (op->types != NULL)
        tf.OpDefinitionBuilderAddAttr(builder, op->types);
    for (const char *const *each = kernel_attributes; op->compute == NULL && *each != NULL; each++)
        tf.OpDefinitionBuilderAddAttr(builder, *each);
    for (const char *const *each = op->inputs; *each != NULL; each++)
        tf.OpDefinitionBuilderAddInput(builder, *each);
    for (const char *const *each = op->outputs; *each != NULL; each++)
        tf.OpDefinitionBuilderAddOutput(builder, *each);
    /* Otherwise one whose result this rank does not use would be pruned, and strand the others. */
    tf.OpDefinitionBuilderSetIsStateful(builder, true);
    tf.OpDefinitionBuilderSetShapeInferenceFunction(builder, op->infer);
    tf.RegisterOpDefinition(builder, status);
}

static void register_kernel(const op_definition *op, const char *device, tf_create *create,
                            tf_status *status)
{
    if (tf_failed(status))
        return;

    tf_kernel_builder *builder =
        op->compute != NULL ? tf.NewKernelBuilder(op->name, device, NULL, op->compute, NULL)
                            : tf.NewAsyncKernelBuilder(op->name, device, create, kernel_run, free);
    for (const char *const *each = op->on_host; *each != NULL; each++)
        tf.KernelBuilder_HostMemory(builder, *each);
    tf.RegisterKernelBuilder(op->name, builder, status);
}

static void note_failure(const char *context, const char *cause)
{
    (void)snprintf(roundel_tensorflow_failure, sizeof roundel_tensorflow_failure, "%s%s", context,
                   cause);
}

static void register_all(void)
{
    const op_definition *end = definitions + sizeof definitions / sizeof definitions[0];
    tf_status *status = tf.NewStatus();

    for (const op_definition *op = definitions; op < end && !tf_failed(status); op++) {
        register_op(op, status);
        register_kernel(op, "CPU", kernel_for_cpu, status);
        register_kernel(op, "GPU", kernel_for_gpu, status);
    }
    if (tf_failed(status))
        note_failure("roundel: TensorFlow refused an op: ", tf.Message(status));
    tf.DeleteStatus(status);
    roundel_tensorflow_has_xla = xla_register();
}

__attribute__((constructor)) static void load(void)
{
    const char *missing = tf_connect();

    runtime = roundel_plugin_connect(ROUNDEL_PLUGIN_ABI);
    if (runtime == NULL)
        note_failure("", roundel_last_error());
    else if (missing != NULL)
        note_failure("roundel: the ops need TensorFlow 2.15 or later; this one lacks ", missing);
    else
        register_all();
}
