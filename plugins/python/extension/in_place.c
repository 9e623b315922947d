#include "in_place.h"

#include "dlpack.h"
#include "handle.h"

enum {
    /* A slash, the digits of ROUNDEL_MAX_GROUPED, and a zero. */
    SUFFIX_BYTES = 8
};

typedef struct in_place {
    PyObject base;
    /* NULL if the framework is too old to have one. */
    const dlpack_exchange *exchange;
    /* A tuple of the types that are no more than their memory. */
    PyObject *types;
    /* Functions of a tensor: whether DLPack misses something of it, and what holds its memory. */
    PyObject *is_unusual;
    PyObject *owner_of;
} in_place;

/* What Python calls for. */
typedef struct call {
    PyObject *subject;
    roundel_op op;
    int waits;
} call;

static PyObject *construct(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *types, *is_unusual, *owner_of;

    (void)keywords;
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &types, &is_unusual, &owner_of) ||
        PyTuple_GetItem(types, 0) == NULL)
        return NULL;

    in_place *self = (in_place *)PyType_GenericAlloc(type, 0);
    if (self == NULL)
        return NULL;
    self->exchange = dlpack_exchange_of(PyTuple_GetItem(types, 0));
    Py_INCREF(self->types = types);
    Py_INCREF(self->is_unusual = is_unusual);
    Py_INCREF(self->owner_of = owner_of);
    return &self->base;
}

static void deallocate(PyObject *object)
{
    in_place *self = (in_place *)object;
    PyTypeObject *type = Py_TYPE(object);

    Py_DECREF(self->types);
    Py_DECREF(self->is_unusual);
    Py_DECREF(self->owner_of);
    PyObject_Free(self);
    Py_DECREF(type);
}

static bool has_plain_type(const in_place *self, PyObject *tensor)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(self->types); i++) {
        if (PyTuple_GetItem(self->types, i) == (PyObject *)Py_TYPE(tensor))
            return true;
    }
    return false;
}

/* False, with no exception, for one that is left to a plan. */
static bool describe(const in_place *self, PyObject *tensor, roundel_op *op, dlpack_shape *shape)
{
    if (self->exchange == NULL || !has_plain_type(self, tensor))
        return false;

    PyObject *is_unusual = PyObject_CallFunctionObjArgs(self->is_unusual, tensor, NULL);
    bool is_plain = is_unusual == Py_False;

    if (is_unusual == NULL)
        PyErr_Clear();
    Py_XDECREF(is_unusual);
    is_plain = is_plain && dlpack_describe(self->exchange, tensor, op, shape);
    op->input = op->output;
    return is_plain;
}

/* Wrong arguments are left to a plan too, which explains them. */
static bool parse(PyObject *arguments, call *out)
{
    roundel_op *op = &out->op;

    *op = (roundel_op){.struct_size = sizeof *op, .collective = ROUNDEL_ALLREDUCE};
    if (PyArg_ParseTuple(arguments, "Oziip", &out->subject, &op->name, &op->reduction,
                         &op->process_set, &out->waits))
        return true;
    PyErr_Clear();
    return false;
}

static PyObject *owners_of(const in_place *self, PyObject *subject)
{
    if (!PyList_Check(subject))
        return PyObject_CallFunctionObjArgs(self->owner_of, subject, NULL);

    PyObject *owners = PyList_New(PyList_Size(subject));
    for (Py_ssize_t i = 0; owners != NULL && i < PyList_Size(subject); i++) {
        PyObject *owner =
            PyObject_CallFunctionObjArgs(self->owner_of, PyList_GetItem(subject, i), NULL);

        if (owner == NULL || PyList_SetItem(owners, i, owner) != 0)
            Py_CLEAR(owners);
    }
    return owners;
}

/* Any thread can give a tensor other memory, so it is the memory that is held. */
static PyObject *start(const in_place *self, const call *call, const roundel_op *ops, int count)
{
    PyObject *owner = owners_of(self, call->subject);

    if (owner == NULL)
        return NULL;

    submission *started =
        submission_start_ops(ops, count, owner, call->waits ? wait_slice_seconds : 0);
    Py_DECREF(owner);
    if (started == NULL)
        return NULL;
    return call->waits ? handle_wait(started, call->subject) : handle_new(started, call->subject);
}

static PyObject *reduce(PyObject *object, PyObject *arguments)
{
    const in_place *self = (in_place *)object;
    dlpack_shape shape;
    call call;

    if (!parse(arguments, &call) || !describe(self, call.subject, &call.op, &shape))
        Py_RETURN_NONE;
    return start(self, &call, &call.op, 1);
}

/* As names_for() in Python. printf() would take as long as all the rest. */
static void write_name(char *to, const char *name, size_t length, size_t index)
{
    size_t end = length + 2;

    for (size_t rest = index; rest >= 10; rest /= 10)
        end++;
    memcpy(to, name, length);
    to[length] = '/';
    for (to[end] = '\0'; end > length + 1; index /= 10)
        to[--end] = (char)('0' + index % 10);
}

/* The subject is a list that nobody else has. */
static PyObject *reduce_list(const in_place *self, const call *call, size_t count)
{
    size_t length = call->op.name != NULL && count > 1 ? strlen(call->op.name) : 0;
    size_t name_bytes = length + SUFFIX_BYTES;
    roundel_op *ops = length <= ROUNDEL_MAX_NAME_LENGTH
                          ? PyMem_Malloc(count * (sizeof *ops + sizeof(dlpack_shape) + name_bytes))
                          : NULL;
    bool is_plain = ops != NULL;

    for (size_t i = 0; is_plain && i < count; i++) {
        dlpack_shape *shapes = (dlpack_shape *)(ops + count);
        char *name = (char *)(shapes + count) + i * name_bytes;

        ops[i] = call->op;
        if (length > 0) {
            write_name(name, call->op.name, length, i);
            ops[i].name = name;
        }
        is_plain =
            describe(self, PyList_GetItem(call->subject, (Py_ssize_t)i), &ops[i], &shapes[i]);
    }

    PyObject *result = is_plain ? start(self, call, ops, (int)count) : Py_BuildValue("");
    PyMem_Free(ops);
    return result;
}

static PyObject *reduce_group(PyObject *object, PyObject *arguments)
{
    call call;

    if (!parse(arguments, &call) || !(PyList_Check(call.subject) || PyTuple_Check(call.subject)))
        Py_RETURN_NONE;
    if ((call.subject = PySequence_List(call.subject)) == NULL)
        return NULL;

    Py_ssize_t count = PyList_Size(call.subject);
    PyObject *result = count > 0 && count <= ROUNDEL_MAX_GROUPED
                           ? reduce_list((in_place *)object, &call, (size_t)count)
                           : Py_BuildValue("");
    Py_DECREF(call.subject);
    return result;
}

bool in_place_add_to(PyObject *module)
{
    static PyMethodDef methods[] = {{"reduce", reduce, METH_VARARGS, NULL},
                                    {"reduce_group", reduce_group, METH_VARARGS, NULL},
                                    {0}};
    static PyType_Slot slots[] = {
        {Py_tp_new, construct}, {Py_tp_methods, methods}, {Py_tp_dealloc, deallocate}, {0}};
    static PyType_Spec spec = {"roundel._core.InPlace", sizeof(in_place), 0, Py_TPFLAGS_DEFAULT,
                               slots};
    PyObject *type = PyType_FromSpec(&spec);
    bool is_added = type != NULL && PyObject_SetAttrString(module, "InPlace", type) == 0;

    Py_XDECREF(type);
    return is_added;
}
