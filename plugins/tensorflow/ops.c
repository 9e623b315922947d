/* Registers the ops and their kernels when TensorFlow loads the plugin. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "drift_kernels.h"
#include "gpu.h"
#include "kernel.h"
#include "place.h"
#include "shapes.h"
#include "tables.h"
#include "xla.h"

/* Each list ends in NULL. */
typedef struct op_definition {
    const char *name;
    const char *types;
    const char *inputs[4];
    const char *outputs[4];
    /* The arguments that stay in the host's memory when the op runs on a GPU. */
    const char *on_host[7];
    tf_infer *infer;
    /* An op that waits for other ranks has the first three, and any other has `compute`. */
    const char *const *attributes;
    tf_create *create[2];
    tf_compute_async *start;
    tf_compute *compute;
} op_definition;

/* Where a kernel has its tensors. */
typedef enum placement {
    ON_HOST,
    ON_DEVICE
} placement;

#define COLLECTIVE                                                                                 \
    .attributes = kernel_attributes, .create = {kernel_for_cpu, kernel_for_gpu}, .start = call_start

#define LIST_OP(op_name, inference)                                                                \
    {                                                                                              \
        .name = (op_name), .types = "T: list(type) >= 1", .inputs = {"tensors: T"},                \
        .outputs = {"results: T"}, .infer = (inference), COLLECTIVE                                \
    }

static const char *const comparing_attributes[] = {"labels: string", NULL};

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
     .infer = infer_rows_and_list,
     COLLECTIVE},
    {.name = "RoundelSparseAllreduce",
     .types = "T: type",
     .inputs = {"values: T", "indices: int64", "table_rows: int64"},
     .outputs = {"result: T", "result_indices: int64"},
     .on_host = {"indices", "table_rows", "result_indices"},
     .infer = infer_rows_and_list,
     COLLECTIVE},
    {.name = "RoundelJoin",
     .outputs = {"last_rank: int32"},
     .on_host = {"last_rank"},
     .infer = infer_scalar,
     COLLECTIVE},
    {.name = "RoundelPlace",
     .inputs = {"process_set: int32"},
     .outputs = {"place: int32"},
     .on_host = {"process_set", "place"},
     .infer = infer_vector,
     .compute = compute_place},
    {.name = "RoundelRouteIds",
     .inputs = {"ids: int64", "layout: int64", "table: uint8"},
     .outputs = {"requests: int64", "positions: int64", "splits: int64"},
     .on_host = {"ids", "layout", "table", "requests", "positions", "splits"},
     .infer = infer_three_vectors,
     .compute = compute_route},
    {.name = "RoundelMergeRequests",
     .inputs = {"requests: int64", "layout: int64", "table: uint8"},
     .outputs = {"rows: int64", "positions: int64"},
     .on_host = {"requests", "layout", "table", "rows", "positions"},
     .infer = infer_two_vectors,
     .compute = compute_merge},
    {.name = "RoundelDriftTurn",
     .inputs = {"key: int32"},
     .outputs = {"turn: int32"},
     .on_host = {"key", "turn"},
     .infer = infer_scalar,
     .compute = compute_turn},
    {.name = "RoundelCompareReplicas",
     .inputs = {"header: int32", "values: float"},
     .outputs = {"mismatch: uint8"},
     .on_host = {"header", "values", "mismatch"},
     .infer = infer_vector,
     .attributes = comparing_attributes,
     .create = {create_comparing_kernel, create_comparing_kernel},
     .start = compare_replicas},
    {.name = "RoundelReportDrift",
     .inputs = {"mismatch: uint8"},
     .outputs = {"passed: int32"},
     .on_host = {"mismatch", "passed"},
     .infer = infer_scalar,
     .compute = report_drift},
};

/* What came of loading. The Python package reads these, since a constructor cannot fail. */
ROUNDEL_API char roundel_tensorflow_failure[512];
ROUNDEL_API bool roundel_tensorflow_has_xla;
ROUNDEL_API bool roundel_tensorflow_has_xla_on_gpu;

static void register_op(const op_definition *op, tf_status *status)
{
    tf_op_builder *builder = tf.NewOpDefinitionBuilder(op->name);

    if (op->types != NULL)
        tf.OpDefinitionBuilderAddAttr(builder, op->types);
    for (const char *const *each = op->attributes; each != NULL && *each != NULL; each++)
        tf.OpDefinitionBuilderAddAttr(builder, *each);
    for (const char *const *each = op->inputs; *each != NULL; each++)
        tf.OpDefinitionBuilderAddInput(builder, *each);
    for (const char *const *each = op->outputs; *each != NULL; each++)
        tf.OpDefinitionBuilderAddOutput(builder, *each);
    /* TensorFlow would otherwise prune an op whose result is unused here, and the others hang. */
    tf.OpDefinitionBuilderSetIsStateful(builder, true);
    tf.OpDefinitionBuilderSetShapeInferenceFunction(builder, op->infer);
    tf.RegisterOpDefinition(builder, status);
}

/* An argument is declared as "name: type". */
static void keep_on_host(tf_kernel_builder *builder, const char *const *arguments)
{
    for (; *arguments != NULL; arguments++) {
        char name[32];

        (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(*arguments, ":"), *arguments);
        tf.KernelBuilder_HostMemory(builder, name);
    }
}

/* TensorFlow itself copies the tensors of a GPU's kernel that has them on the host. */
static void register_kernel(const op_definition *op, const char *device, placement tensors,
                            tf_status *status)
{
    if (tf_failed(status))
        return;

    tf_kernel_builder *builder =
        op->compute != NULL
            ? tf.NewKernelBuilder(op->name, device, NULL, op->compute, NULL)
            : tf.NewAsyncKernelBuilder(op->name, device, op->create[tensors], op->start, free);
    if (tensors == ON_DEVICE) {
        keep_on_host(builder, op->on_host);
    } else if (strcmp(device, "GPU") == 0) {
        keep_on_host(builder, op->inputs);
        keep_on_host(builder, op->outputs);
    }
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
    placement on_gpu = gpu_memory_is_usable() ? ON_DEVICE : ON_HOST;
    tf_status *status = tf.NewStatus();

    for (const op_definition *op = definitions; op < end && !tf_failed(status); op++) {
        register_op(op, status);
        register_kernel(op, "CPU", ON_HOST, status);
        register_kernel(op, "GPU", on_gpu, status);
    }
    if (tf_failed(status))
        note_failure("roundel: TensorFlow refused an op: ", tf.Message(status));
    tf.DeleteStatus(status);
    roundel_tensorflow_has_xla = xla_register_for_cpu();
    roundel_tensorflow_has_xla_on_gpu = on_gpu == ON_DEVICE && xla_register_for_gpu();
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
