#include "tf.h"

#include <dlfcn.h>

#define FRAMEWORK "libtensorflow_framework.so.2"

tf_functions tf;

const char *tf_connect(void)
{
    void *framework = dlopen(FRAMEWORK, RTLD_NOW | RTLD_NOLOAD);

    if (framework == NULL)
        return FRAMEWORK;

#define LOOK_UP(result, name, ...)                                                                 \
    if ((*(void **)&tf.name = dlsym(framework, "TF_" #name)) == NULL)                              \
        return "TF_" #name;
    TF_FUNCTIONS(LOOK_UP)
#undef LOOK_UP
    return NULL;
}

roundel_dtype dtype_from_tf(tf_dtype dtype)
{
    static const roundel_dtype dtypes[] = {
        [1] = ROUNDEL_FLOAT32, [2] = ROUNDEL_FLOAT64,  [3] = ROUNDEL_INT32,
        [4] = ROUNDEL_UINT8,   [5] = ROUNDEL_INT16,    [6] = ROUNDEL_INT8,
        [9] = ROUNDEL_INT64,   [10] = ROUNDEL_BOOL,    [14] = ROUNDEL_BFLOAT16,
        [17] = ROUNDEL_UINT16, [19] = ROUNDEL_FLOAT16, [22] = ROUNDEL_UINT32,
        [23] = ROUNDEL_UINT64,
    };

    return (size_t)dtype < sizeof dtypes / sizeof dtypes[0] ? dtypes[dtype] : 0;
}

tf_code code_from(roundel_status status)
{
    switch (status) {
    case ROUNDEL_ERROR_INVALID:
    case ROUNDEL_ERROR_DUPLICATE:
        return TF_INVALID_ARGUMENT;
    case ROUNDEL_ERROR_MISMATCH:
    case ROUNDEL_ERROR_NOT_STARTED:
        return TF_FAILED_PRECONDITION;
    case ROUNDEL_ERROR_NO_MEMORY:
        return TF_RESOURCE_EXHAUSTED;
    default:
        return TF_UNKNOWN;
    }
}

tf_tensor *tf_new_output(tf_context *context, int index, const int64_t *shape, int dimensions,
                         size_t bytes, tf_status *status)
{
    return tf.AllocateOutput(context, index, tf.ExpectedOutputDataType(context, index), shape,
                             dimensions, bytes, status);
}
