#include "tables.h"

#include "errors.h"

/* The tuple keeps the name alive. */
static int to_table(PyObject *fields, void *out)
{
    roundel_table *table = out;
    long long rows;

    *table = (roundel_table){.struct_size = sizeof *table};
    if (!PyArg_ParseTuple(fields, "sLi", &table->name, &rows, &table->members))
        return 0;
    table->rows = rows;
    return 1;
}

PyObject *route_ids(PyObject *module, PyObject *arguments)
{
    roundel_table table;
    void *ids, *requests, *splits, *positions;
    Py_ssize_t count;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&O&nO&O&O&", to_table, &table, to_pointer, &ids, &count,
                          to_pointer, &requests, to_pointer, &splits, to_pointer, &positions))
        return NULL;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status = runtime->route_ids(&table, ids, count, requests, splits, positions);
    PyEval_RestoreThread(state);
    return none_or_raise(status);
}

PyObject *merge_requests(PyObject *module, PyObject *arguments)
{
    roundel_table table;
    void *requests, *rows, *positions;
    Py_ssize_t count;
    int64_t row_count;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&O&nO&O&", to_table, &table, to_pointer, &requests, &count,
                          to_pointer, &rows, to_pointer, &positions))
        return NULL;

    PyThreadState *state = PyEval_SaveThread();
    roundel_status status =
        runtime->merge_requests(&table, requests, count, rows, &row_count, positions);
    PyEval_RestoreThread(state);
    return status == ROUNDEL_OK ? PyLong_FromLongLong(row_count) : raise_status(status);
}

PyObject *list_ids(PyObject *module, PyObject *arguments)
{
    roundel_table table;
    int member;
    long long first_row;
    Py_ssize_t count;
    void *ids;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&iLnO&", to_table, &table, &member, &first_row, &count,
                          to_pointer, &ids))
        return NULL;
    return none_or_raise(runtime->list_ids(&table, member, first_row, count, ids));
}
