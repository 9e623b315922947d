/* Python decodes a status strictly, but a host's name or a path need not be UTF-8. So every message
 * that is not a constant goes through this, which escapes the bytes that are not. */
#ifndef XLA_ESCAPE_H
#define XLA_ESCAPE_H

typedef struct escaped {
    char string[2048];
} escaped;

escaped escape(const char *bytes);

#endif
