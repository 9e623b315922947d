/* Whether this thread is running the host's code on Roundel's behalf. A blocking call from there
 * would wait for itself. */
#ifndef MODEL_CALLBACK_H
#define MODEL_CALLBACK_H

#include <stdbool.h>

/* Around every call of the host's code. */
void callback_begin(void);
void callback_end(void);

bool thread_is_in_callback(void);

#endif
