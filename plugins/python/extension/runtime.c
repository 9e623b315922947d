#include "runtime.h"

const roundel_runtime *runtime;

bool runtime_connect(void)
{
    runtime = roundel_plugin_connect(ROUNDEL_PLUGIN_ABI);
    if (runtime == NULL)
        PyErr_Format(PyExc_ImportError, "%s", roundel_last_error());
    return runtime != NULL;
}
