/* The part of TensorFlow's C API that the ops use. It is looked up in the running process, so the
 * plugin builds without TensorFlow and one binary serves every version. */
#ifndef TENSORFLOW_TF_H
#define TENSORFLOW_TF_H

#include "../xla/escape.h"
#include "../xla/host.h"

typedef struct tf_status tf_status;
typedef struct tf_tensor tf_tensor;
typedef struct tf_op_builder tf_op_builder;
typedef struct tf_kernel_builder tf_kernel_builder;
typedef struct tf_construction tf_construction;
typedef struct tf_context tf_context;
typedef struct tf_inference tf_inference;
typedef struct tf_shape tf_shape;

typedef enum tf_code {
    TF_OK = 0,
    TF_UNKNOWN = 2,
    TF_INVALID_ARGUMENT = 3,
    TF_RESOURCE_EXHAUSTED = 8,
    TF_FAILED_PRECONDITION = 9
} tf_code;

/* TensorFlow's DataType enumeration. */
typedef int tf_dtype;

enum {
    TF_UINT8 = 4
};

typedef struct tf_allocator_attributes {
    size_t struct_size;
    bool on_host;
} tf_allocator_attributes;

typedef void tf_infer(tf_inference *context, tf_status *status);
typedef void *tf_create(tf_construction *construction);
typedef void tf_compute(void *kernel, tf_context *context);
typedef void tf_compute_async(void *kernel, tf_context *context, void *done);
typedef void tf_release(void *memory, size_t bytes, void *user);
typedef void tf_destroy(void *kernel);

/* X(result, name without its TF_, parameters...) */
#define TF_FUNCTIONS(X)                                                                            \
    X(tf_status *, NewStatus, void)                                                                \
    X(void, DeleteStatus, tf_status *)                                                             \
    X(void, SetStatus, tf_status *, tf_code, const char *)                                         \
    X(tf_code, GetCode, const tf_status *)                                                         \
    X(const char *, Message, const tf_status *)                                                    \
    X(tf_tensor *, NewTensor, tf_dtype, const int64_t *, int, void *, size_t, tf_release *,        \
      void *)                                                                                      \
    X(void, SetOutput, tf_context *, int, const tf_tensor *, tf_status *)                          \
    X(void, DeleteTensor, tf_tensor *)                                                             \
    X(tf_dtype, TensorType, const tf_tensor *)                                                     \
    X(int, NumDims, const tf_tensor *)                                                             \
    X(int64_t, Dim, const tf_tensor *, int)                                                        \
    X(int64_t, TensorElementCount, const tf_tensor *)                                              \
    X(size_t, TensorByteSize, const tf_tensor *)                                                   \
    X(void *, TensorData, const tf_tensor *)                                                       \
    X(tf_op_builder *, NewOpDefinitionBuilder, const char *)                                       \
    X(void, OpDefinitionBuilderAddAttr, tf_op_builder *, const char *)                             \
    X(void, OpDefinitionBuilderAddInput, tf_op_builder *, const char *)                            \
    X(void, OpDefinitionBuilderAddOutput, tf_op_builder *, const char *)                           \
    X(void, OpDefinitionBuilderSetIsStateful, tf_op_builder *, bool)                               \
    X(void, OpDefinitionBuilderSetShapeInferenceFunction, tf_op_builder *, tf_infer *)             \
    X(void, RegisterOpDefinition, tf_op_builder *, tf_status *)                                    \
    X(tf_shape *, NewShapeHandle, void)                                                            \
    X(void, DeleteShapeHandle, tf_shape *)                                                         \
    X(int64_t, ShapeInferenceContextNumInputs, tf_inference *)                                     \
    X(void, ShapeInferenceContextGetInput, tf_inference *, int, tf_shape *, tf_status *)           \
    X(void, ShapeInferenceContextSetOutput, tf_inference *, int, tf_shape *, tf_status *)          \
    X(tf_shape *, ShapeInferenceContextScalar, tf_inference *)                                     \
    X(tf_shape *, ShapeInferenceContextVectorFromSize, tf_inference *, size_t)                     \
    X(void, ShapeInferenceContextWithRankAtLeast, tf_inference *, tf_shape *, int64_t, tf_shape *, \
      tf_status *)                                                                                 \
    X(void, ShapeInferenceContextSubshape, tf_inference *, tf_shape *, int64_t, int64_t,           \
      tf_shape *, tf_status *)                                                                     \
    X(void, ShapeInferenceContextConcatenateShapes, tf_inference *, tf_shape *, tf_shape *,        \
      tf_shape *, tf_status *)                                                                     \
    X(tf_kernel_builder *, NewKernelBuilder, const char *, const char *, tf_create *,              \
      tf_compute *, tf_destroy *)                                                                  \
    X(tf_kernel_builder *, NewAsyncKernelBuilder, const char *, const char *, tf_create *,         \
      tf_compute_async *, tf_destroy *)                                                            \
    X(void, KernelBuilder_HostMemory, tf_kernel_builder *, const char *)                           \
    X(void, RegisterKernelBuilder, const char *, tf_kernel_builder *, tf_status *)                 \
    X(void, OpKernelConstruction_GetAttrSize, tf_construction *, const char *, int32_t *,          \
      int32_t *, tf_status *)                                                                      \
    X(void, OpKernelConstruction_GetAttrInt32, tf_construction *, const char *, int32_t *,         \
      tf_status *)                                                                                 \
    X(void, OpKernelConstruction_GetAttrInt32List, tf_construction *, const char *, int32_t *,     \
      int, tf_status *)                                                                            \
    X(void, OpKernelConstruction_GetAttrInt64, tf_construction *, const char *, int64_t *,         \
      tf_status *)                                                                                 \
    X(void, OpKernelConstruction_GetAttrString, tf_construction *, const char *, char *, size_t,   \
      tf_status *)                                                                                 \
    X(void, OpKernelConstruction_Failure, tf_construction *, tf_status *)                          \
    X(int, NumInputs, tf_context *)                                                                \
    X(void, GetInput, tf_context *, int, tf_tensor **, tf_status *)                                \
    X(tf_dtype, ExpectedOutputDataType, tf_context *, int)                                         \
    X(tf_tensor *, AllocateOutput, tf_context *, int, tf_dtype, const int64_t *, int, size_t,      \
      tf_status *)                                                                                 \
    X(tf_tensor *, ForwardInputOrAllocateOutput, tf_context *, const int *, int, int,              \
      const int64_t *, int, int *, tf_status *)                                                    \
    X(tf_tensor *, AllocateTemp, tf_context *, tf_dtype, const int64_t *, int,                     \
      tf_allocator_attributes *, tf_status *)                                                      \
    X(void *, GetStream, tf_context *, tf_status *)                                                \
    X(void, OpKernelContext_Failure, tf_context *, tf_status *)

typedef struct tf_functions {
#define TF_FIELD(result, name, ...) result (*name)(__VA_ARGS__); /* NOLINT(*-parentheses) */
    TF_FUNCTIONS(TF_FIELD)
#undef TF_FIELD
} tf_functions;

/* It is set when the plugin loads. */
extern tf_functions tf;

/* Fills in `tf`. Returns the name of what this process lacks, or NULL. */
const char *tf_connect(void);

static inline bool tf_failed(const tf_status *status)
{
    return tf.GetCode(status) != TF_OK;
}

static inline void tf_fail(tf_status *status, tf_code code, const char *message)
{
    tf.SetStatus(status, code, escape(message).string);
}

/* 0 if Roundel has no such dtype. */
roundel_dtype dtype_from_tf(tf_dtype dtype);

/* The codes are those that programs written for Horovod catch. */
tf_code code_from(roundel_status status);

/* An output of the dtype that the op declares. NULL with a status. */
tf_tensor *tf_new_output(tf_context *context, int index, const int64_t *shape, int dimensions,
                         size_t bytes, tf_status *status);

#endif
