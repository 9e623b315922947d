/* The layouts are those of DLPack 1.3. Its header would be one more thing to install, and Debian
 * 12's is too old. */
#include "dlpack.h"

enum {
    MAJOR_VERSION = 1,
    DEVICE_CPU = 1
};

enum {
    CODE_INT,
    CODE_UINT,
    CODE_FLOAT,
    CODE_BFLOAT = 4,
    CODE_BOOL = 6,
    CODE_LIMIT
};

typedef struct dlpack_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t dimensions;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} dlpack_tensor;

struct dlpack_exchange {
    uint32_t major;
    uint32_t minor;
    const void *earlier_version;
    void (*for_managed_tensors[3])(void);
    /* It may be NULL. It gives 0, or else -1 with an exception. */
    int (*view)(void *object, dlpack_tensor *out);
};

const dlpack_exchange *dlpack_exchange_of(PyObject *type)
{
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const dlpack_exchange *found =
        capsule != NULL ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;

    /* The table lasts as long as the process. */
    Py_XDECREF(capsule);
    PyErr_Clear();
    return found != NULL && found->major == MAJOR_VERSION && found->view != NULL ? found : NULL;
}

static roundel_dtype dtype_of(const dlpack_tensor *tensor)
{
    /* By the bytes of an element. */
    static const roundel_dtype dtypes[CODE_LIMIT][9] = {
        [CODE_INT] =
            {[1] = ROUNDEL_INT8, [2] = ROUNDEL_INT16, [4] = ROUNDEL_INT32, [8] = ROUNDEL_INT64},
        [CODE_UINT] =
            {[1] = ROUNDEL_UINT8, [2] = ROUNDEL_UINT16, [4] = ROUNDEL_UINT32, [8] = ROUNDEL_UINT64},
        [CODE_FLOAT] = {[2] = ROUNDEL_FLOAT16, [4] = ROUNDEL_FLOAT32, [8] = ROUNDEL_FLOAT64},
        [CODE_BFLOAT] = {[2] = ROUNDEL_BFLOAT16},
        [CODE_BOOL] = {[1] = ROUNDEL_BOOL},
    };
    bool is_listed = tensor->code < CODE_LIMIT && tensor->lanes == 1 && tensor->bits % 8 == 0 &&
                     tensor->bits <= 64;

    return is_listed ? dtypes[tensor->code][tensor->bits / 8] : ROUNDEL_DTYPE_NONE;
}

static bool is_contiguous(const dlpack_tensor *tensor)
{
    int64_t expected = 1;

    for (int i = tensor->dimensions - 1; i >= 0 && tensor->strides != NULL; i--) {
        if ((tensor->shape[i] != 1 && tensor->strides[i] != expected) ||
            __builtin_mul_overflow(expected, tensor->shape[i], &expected))
            return false;
    }
    return true;
}

bool dlpack_describe(const dlpack_exchange *exchange, PyObject *tensor, roundel_op *out,
                     dlpack_shape *shape)
{
    dlpack_tensor view;

    if (exchange->view(tensor, &view) != 0) {
        PyErr_Clear();
        return false;
    }
    if (view.device_type != DEVICE_CPU || view.data == NULL ||
        (size_t)view.dimensions > sizeof shape->extents / sizeof *shape->extents ||
        !is_contiguous(&view))
        return false;
    out->output = (char *)view.data + view.byte_offset;
    out->dimensions = view.dimensions;
    for (int i = 0; i < view.dimensions; i++)
        shape->extents[i] = view.shape[i];
    out->shape = shape->extents;
    out->count = view.dimensions == 0;
    out->dtype = dtype_of(&view);
    return out->dtype != ROUNDEL_DTYPE_NONE;
}
