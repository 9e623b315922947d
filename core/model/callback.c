#include "callback.h"

static _Thread_local int callback_depth;

void callback_begin(void)
{
    callback_depth++;
}

void callback_end(void)
{
    callback_depth--;
}

bool thread_is_in_callback(void)
{
    return callback_depth > 0;
}
