#include "submission.h"

#include "errors.h"

enum {
    /* Frameworks expect their tensors to suit the widest vector instructions. */
    RESULT_ALIGNMENT = 64,
    /* Values of a tuple's capacity, which otherwise is the bytes at its output. */
    NO_ALLOCATOR = -2,
    FROM_THE_HEAP = -1,
    /* A submit adds one abandoned submission at most, so testing two gets through the queue. */
    PENDING_TESTED_PER_SUBMIT = 2
};

typedef struct operation {
    void *output;
    long long capacity;
    /* Gives the address for so many rows, instead of the heap. The owner keeps it alive. */
    PyObject *provider;
    /* What the provider raised. */
    PyObject *exception;
    /* What the allocator was asked for, and what it took from the heap for each roundel_result. */
    int64_t rows;
    size_t bytes;
    void *results[2];
} operation;

typedef int64_t extents[ROUNDEL_MAX_DIMENSIONS];

struct submission {
    submission *next_abandoned;
    PyObject *owner;
    int count;
    roundel_request **requests;
    operation operations[];
};

/* A queue of the submissions that nobody will wait for. */
static submission *abandoned;
static submission **abandoned_end = &abandoned;

/* It is kept without its traceback, whose frames would keep the tensors alive. */
static PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;

    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    (void)PyException_SetTraceback(value, Py_None);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

/* Only a framework can allocate on its device. Nothing here waits for the library with the GIL. */
static void *ask_provider(operation *self)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *address = PyObject_CallFunction(self->provider, "L", (long long)self->rows);
    void *memory = address != NULL ? PyLong_AsVoidPtr(address) : NULL;

    Py_XDECREF(address);
    if (PyErr_Occurred())
        self->exception = take_exception();
    PyGILState_Release(state);
    return memory;
}

/* It runs without the GIL, which the coordinator waits for only where it has no choice. */
static void *allocate(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                      void *user)
{
    operation *self = user;

    (void)dimensions;
    self->rows = shape[0];
    self->bytes = bytes;
    if (self->capacity != FROM_THE_HEAP)
        return bytes == (size_t)self->capacity ? self->output : NULL;
    if (self->provider != Py_None && result == ROUNDEL_RESULT_VALUES)
        return ask_provider(self);
    if (posix_memalign(&self->results[result], RESULT_ALIGNMENT, bytes > 0 ? bytes : 1) != 0)
        self->results[result] = NULL;
    return self->results[result];
}

static bool take_shape(roundel_op *op, extents room, PyObject *shape)
{
    /* The library refuses one that is too long, before it reads it. */
    op->dimensions = (int)PyTuple_Size(shape);
    op->shape = room;
    op->count = op->dimensions == 0;
    for (int i = 0; i < op->dimensions && i < ROUNDEL_MAX_DIMENSIONS; i++)
        room[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    return !PyErr_Occurred();
}

static bool take_tuple(operation *self, roundel_op *op, extents room, PyObject *tuple,
                       const stream_order *order)
{
    PyObject *shape;
    long long table_rows = 0;
    long long error_feedback = 0;
    int skips_zero_rows = 0;
    int device = -1;

    *op = (roundel_op){.struct_size = sizeof *op, .user = self};
    self->capacity = NO_ALLOCATOR;
    self->provider = Py_None;
    if (!PyArg_ParseTuple(tuple, "izO&O&O!i|(iiddiiiiL)iLO&iO&O&LO", &op->collective, &op->name,
                          to_pointer, &op->input, to_pointer, &op->output, &PyTuple_Type, &shape,
                          &op->dtype, &op->reduction, &op->root, &op->prescale, &op->postscale,
                          &op->process_set, &op->priority, &op->wire_dtype, &skips_zero_rows,
                          &error_feedback, &device, &self->capacity, to_pointer, &op->splits,
                          &op->split_count, to_pointer, &op->received_splits, to_pointer,
                          &op->indices, &table_rows, &self->provider))
        return false;

    self->output = op->output;
    op->peer = op->root;
    op->table_rows = table_rows;
    op->skips_zero_rows = skips_zero_rows;
    op->error_feedback = op->wire_dtype == ROUNDEL_INT8 ? error_feedback : 0;
    op->allocate = self->capacity != NO_ALLOCATOR ? allocate : NULL;
    if (device >= 0) {
        op->memory = ROUNDEL_MEMORY_CUDA;
        op->device = device;
        /* The allocator gives the caller's own output, or what a provider knows to be unused. */
        op->allocator_is_ordered = 1;
    }
    if (device >= 0 && order != NULL) {
        op->stream = order->stream;
        op->stream_ordered = 1;
        op->workspace = order->workspace;
    }
    return take_shape(op, room, shape);
}

static void free_submission(submission *self)
{
    for (int i = 0; i < self->count; i++) {
        free(self->operations[i].results[ROUNDEL_RESULT_VALUES]);
        free(self->operations[i].results[ROUNDEL_RESULT_INDICES]);
        Py_XDECREF(self->operations[i].exception);
    }
    Py_XDECREF(self->owner);
    PyMem_Free(self);
}

static void enqueue_abandoned(submission *self)
{
    self->next_abandoned = NULL;
    *abandoned_end = self;
    abandoned_end = &self->next_abandoned;
}

static void discard(submission *self)
{
    for (int i = 0; i < self->count; i++)
        (void)runtime->wait(self->requests[i]);
    free_submission(self);
}

/* The cost must not grow with the queue, so those that are still pending go to its back. Dropping
 * an owner can run any Python code, which may come back here. */
static void reap_abandoned(void)
{
    int pending = 0;

    while (abandoned != NULL && pending < PENDING_TESTED_PER_SUBMIT) {
        submission *first = abandoned;

        abandoned = first->next_abandoned;
        if (abandoned == NULL)
            abandoned_end = &abandoned;
        if (submission_is_complete(first)) {
            discard(first);
        } else {
            enqueue_abandoned(first);
            pending++;
        }
    }
}

static submission *new_submission(size_t count)
{
    size_t bytes = sizeof(submission) + count * (sizeof(operation) + sizeof(void *));
    submission *self = PyMem_Malloc(bytes);

    reap_abandoned();
    if (self == NULL)
        return (submission *)PyErr_NoMemory();
    memset(self, 0, bytes);
    self->count = (int)count;
    self->requests = (roundel_request **)&self->operations[count];
    return self;
}

/* It frees the submission if that fails, or if an exception has been raised already. */
static submission *launch(submission *self, roundel_group *group, const roundel_op *ops,
                          PyObject *owner, double seconds)
{
    if (!PyErr_Occurred()) {
        PyThreadState *state = seconds > 0 ? PyEval_SaveThread() : NULL;
        roundel_status status = runtime->submit(group, ops, self->count, self->requests, seconds);
        if (state != NULL)
            PyEval_RestoreThread(state);
        if (status == ROUNDEL_OK) {
            Py_INCREF(owner);
            self->owner = owner;
            return self;
        }
        raise_status(status);
        end_thread_if_exiting();
    }
    PyMem_Free(self);
    return NULL;
}

submission *submission_start(roundel_group *group, PyObject *tuples, PyObject *owner,
                             const stream_order *order, double seconds)
{
    Py_ssize_t count = PyTuple_Size(tuples);
    submission *self = new_submission((size_t)count);

    if (self == NULL)
        return NULL;

    roundel_op *ops = PyMem_Malloc((size_t)count * (sizeof *ops + sizeof(extents)));
    bool is_valid = ops != NULL;
    if (!is_valid)
        (void)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && is_valid; i++)
        is_valid = take_tuple(&self->operations[i], &ops[i], ((extents *)(ops + count))[i],
                              PyTuple_GetItem(tuples, i), order);
    self = launch(self, group, ops, owner, seconds);
    PyMem_Free(ops);
    return self;
}

submission *submission_start_ops(const roundel_op *ops, int count, PyObject *owner, double seconds)
{
    submission *self = new_submission((size_t)count);

    if (self == NULL)
        return NULL;
    for (int i = 0; i < count; i++)
        self->operations[i].capacity = NO_ALLOCATOR;
    return launch(self, NULL, ops, owner, seconds);
}

bool submission_is_complete(const submission *self)
{
    for (int i = self->count - 1; i >= 0; i--) {
        if (!runtime->await(self->requests[i], 0))
            return false;
    }
    return true;
}

void submission_await(const submission *self, double seconds, bool is_background)
{
    int (*await)(roundel_request *, double) =
        is_background ? runtime->await_in_background : runtime->await;
    PyThreadState *state = PyEval_SaveThread();
    int left = self->count;

    while (left > 0 && await(self->requests[left - 1], seconds))
        left--;
    PyEval_RestoreThread(state);
}

static void free_capsule(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, NULL));
}

/* (address, capsule that owns it), or None. */
static PyObject *move_to_capsule(void **memory)
{
    void *address = *memory;

    if (address == NULL)
        Py_RETURN_NONE;

    PyObject *capsule = PyCapsule_New(address, NULL, free_capsule);
    *memory = capsule != NULL ? NULL : address;
    return Py_BuildValue("NN", PyLong_FromVoidPtr(address), capsule);
}

static PyObject *list_results(submission *self)
{
    PyObject *list = PyList_New(0);

    for (int i = 0; list != NULL && i < self->count; i++) {
        operation *each = &self->operations[i];

        if (each->capacity != FROM_THE_HEAP)
            continue;

        PyObject *result = Py_BuildValue("LNN", (long long)each->rows,
                                         move_to_capsule(&each->results[ROUNDEL_RESULT_VALUES]),
                                         move_to_capsule(&each->results[ROUNDEL_RESULT_INDICES]));
        if (result == NULL || PyList_Append(list, result) < 0)
            Py_CLEAR(list);
        Py_XDECREF(result);
    }
    return list;
}

static PyObject *explain(const operation *failed, roundel_status status)
{
    if (failed->exception != NULL) {
        Py_INCREF(failed->exception);
        return failed->exception;
    }
    if (status != ROUNDEL_ERROR_NO_MEMORY || failed->capacity < 0 ||
        failed->bytes == (size_t)failed->capacity)
        return error_from(status);
    return PyObject_CallFunction(
        PyExc_ValueError, "N",
        PyUnicode_FromFormat(
            "roundel: the result has %lld rows and %zu bytes, but out has %lld bytes",
            (long long)failed->rows, failed->bytes, failed->capacity));
}

PyObject *submission_finish(submission *self, void *const *stream)
{
    PyObject *outcome = NULL;
    bool failed = false;

    for (int i = 0; i < self->count; i++) {
        roundel_status status = stream != NULL ? runtime->wait_on_stream(self->requests[i], *stream)
                                               : runtime->wait(self->requests[i]);

        if (status != ROUNDEL_OK && !failed)
            outcome = explain(&self->operations[i], status);
        failed |= status != ROUNDEL_OK;
    }
    if (!failed)
        outcome = list_results(self);
    free_submission(self);
    return outcome;
}

void submission_abandon(submission *self)
{
    if (submission_is_complete(self))
        discard(self);
    else
        enqueue_abandoned(self);
}
