/* Python decodes a status strictly, but a host's name or a path need not be UTF-8. So every message
 * that is not a constant goes through one of these, which escape the bytes that are not. */
#ifndef TENSORFLOW_MESSAGE_H
#define TENSORFLOW_MESSAGE_H

#include "tf.h"

typedef struct tf_message {
    char string[2048];
} tf_message;

tf_message tf_message_from(const char *bytes);
void tf_fail(tf_status *status, tf_code code, const char *message);

#endif
