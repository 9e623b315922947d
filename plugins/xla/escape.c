#include "escape.h"

#include <string.h>

#include "text.h"
#include "utf8.h"

escaped escape(const char *bytes)
{
    const char *end = bytes + strlen(bytes);
    escaped message;
    text out = TEXT_IN(message.string);

    while (bytes < end) {
        int length = (int)utf8_sequence_length(bytes, (size_t)(end - bytes));

        if (length > 0)
            text_add(&out, "%.*s", length, bytes);
        else
            text_add(&out, "\\x%02x", (unsigned char)*bytes);
        bytes += length > 0 ? length : 1;
    }
    return message;
}
