#include "scanner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* This is forty times an event with the longest name, all of it escaped. */
    WINDOW_BYTES = 1 << 20
};

static const char byte_order_mark[] = "\xef\xbb\xbf";
static const char array_key[] = "traceEvents";

bool scanner_open(scanner *self, const char *path)
{
    *self = (scanner){.window = malloc(WINDOW_BYTES)};
    /* zlib passes a file that is not gzipped through as it is. */
    if (self->window != NULL)
        self->file = gzopen(path, "rbe");
    return self->file != NULL;
}

void scanner_close(scanner *self)
{
    if (self->file != NULL)
        (void)gzclose(self->file);
    free(self->window);
}

/* Keeps what has not been used. Returns what gzread() does. */
static int refill(scanner *self)
{
    memmove(self->window, self->window + self->at, self->end - self->at);
    self->passed += self->at;
    self->end -= self->at;
    self->at = 0;

    int got = gzread(self->file, self->window + self->end, (unsigned)(WINDOW_BYTES - self->end));
    if (got > 0)
        self->end += (size_t)got;
    return got;
}

/* A gzip stream that stops early is only a trace that is cut short. */
static scan_result result_at_end(const scanner *self)
{
    int error;

    (void)gzerror(self->file, &error);
    if (error == Z_MEM_ERROR)
        errno = ENOMEM;
    if (error == Z_ERRNO || error == Z_MEM_ERROR)
        return SCAN_FAILED;
    if (error != Z_OK && error != Z_BUF_ERROR)
        return SCAN_BAD_GZIP;
    return self->has_closed ? SCAN_END : SCAN_CUT;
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

static void pass_string(wrapper_state *self, char byte)
{
    self->is_in_string = self->is_escaped || byte != '"';
    self->is_escaped = !self->is_escaped && byte == '\\';
    if (!self->is_in_string)
        return;
    if (self->string_length < sizeof self->string)
        self->string[self->string_length] = byte;
    self->string_length++;
}

/* Returns true if the byte opens the array of events. */
static bool pass_wrapper(wrapper_state *self, char byte)
{
    if (self->is_in_string) {
        pass_string(self, byte);
    } else if (byte == '"') {
        self->is_in_string = true;
        self->string_length = 0;
    } else if (byte == '[' && self->depth == 1 && self->string_length == strlen(array_key) &&
               memcmp(self->string, array_key, strlen(array_key)) == 0) {
        return true;
    } else if (byte == '{' || byte == '[') {
        self->depth++;
    } else if (byte == '}' || byte == ']') {
        self->depth--;
    }
    return false;
}

/* Moves past one byte that is outside of all events. Returns false if it is not allowed there. */
static bool pass_punctuation(scanner *self)
{
    uint64_t place = self->passed + self->at;
    char byte = self->window[self->at];

    if (self->is_in_array && byte == ']') {
        self->is_in_array = false;
        self->has_closed = true;
    } else if (!self->is_in_array && self->wrapper.depth > 0) {
        self->is_in_array = pass_wrapper(&self->wrapper, byte);
    } else if (!self->has_begun && (byte == '[' || byte == '{')) {
        self->has_begun = true;
        self->is_in_array = byte == '[';
        self->wrapper.depth = byte == '{';
    } else if (!(byte == ',' && self->is_in_array) &&
               (byte == '\0' || strchr(" \t\r\n", byte) == NULL) &&
               !(place < strlen(byte_order_mark) && byte == byte_order_mark[place])) {
        return false;
    }
    self->at++;
    return true;
}

scan_result scanner_next(scanner *self, const char **object, size_t *length)
{
    for (;;) {
        while (self->at < self->end && (self->window[self->at] != '{' || !self->is_in_array)) {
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
        if (refill(self) <= 0)
            return result_at_end(self);
    }
}
