#include "scanner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* This is forty times an event with the longest name, all of it escaped. */
    WINDOW_BYTES = 1 << 20
};

static const char byte_order_mark[] = "\xef\xbb\xbf";

bool scanner_init(scanner *self, int file)
{
    *self = (scanner){.file = file, .window = malloc(WINDOW_BYTES)};
    return self->window != NULL;
}

void scanner_free(scanner *self)
{
    free(self->window);
}

/* Keeps what has not been used. Returns what read() does. */
static ssize_t refill(scanner *self)
{
    ssize_t got;

    memmove(self->window, self->window + self->at, self->end - self->at);
    self->passed += self->at;
    self->end -= self->at;
    self->at = 0;
    do
        got = read(self->file, self->window + self->end, WINDOW_BYTES - self->end);
    while (got < 0 && errno == EINTR);
    if (got > 0)
        self->end += (size_t)got;
    return got;
}

/* Returns the length of the object that begins at `first`, or 0 if it does not end before `end`. */
static size_t measure_object(const char *first, const char *end)
{
    size_t available = (size_t)(end - first);
    int depth = 0;

    for (size_t i = 0; i < available; i++) {
        if (first[i] == '"') {
            for (i++; i < available && first[i] != '"'; i++)
                if (first[i] == '\\')
                    i++;
        } else if (first[i] == '{') {
            depth++;
        } else if (first[i] == '}' && --depth == 0) {
            return i + 1;
        }
    }
    return 0;
}

/* Moves past one byte that is outside of all objects. Returns false if it is not allowed there. */
static bool pass_punctuation(scanner *self)
{
    uint64_t place = self->passed + self->at;
    char byte = self->window[self->at];
    bool is_inside = self->has_opened && !self->has_closed;

    if (byte == '[' && !self->has_opened)
        self->has_opened = true;
    else if (byte == ']' && is_inside)
        self->has_closed = true;
    else if (!(byte == ',' && is_inside) && (byte == '\0' || strchr(" \t\r\n", byte) == NULL) &&
             !(place < strlen(byte_order_mark) && byte == byte_order_mark[place]))
        return false;
    self->at++;
    return true;
}

scan_result scanner_next(scanner *self, const char **object, size_t *length)
{
    for (;;) {
        while (self->at < self->end &&
               (self->window[self->at] != '{' || !self->has_opened || self->has_closed)) {
            if (!pass_punctuation(self))
                return SCAN_MALFORMED;
        }
        *object = self->window + self->at;
        *length = measure_object(*object, self->window + self->end);
        self->at += *length;
        if (*length > 0)
            return SCAN_OBJECT;
        if (self->end - self->at == WINDOW_BYTES)
            return SCAN_MALFORMED;

        ssize_t got = refill(self);
        if (got <= 0)
            return got < 0 ? SCAN_FAILED : self->has_closed ? SCAN_END : SCAN_CUT;
    }
}
