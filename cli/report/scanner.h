/* Splits a trace's array of events into its objects, holding only a window of the file. The array
 * is the whole file or the `traceEvents` of an object, and either may be gzipped. */
#ifndef REPORT_SCANNER_H
#define REPORT_SCANNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <zlib.h>

typedef enum scan_result {
    SCAN_OBJECT,
    SCAN_END,
    /* The file ends before the array does. */
    SCAN_CUT,
    SCAN_MALFORMED,
    SCAN_BAD_GZIP,
    /* errno says why. */
    SCAN_FAILED
} scan_result;

/* Where the scanner is in the object around the array. The other members may be of any size. */
typedef struct wrapper_state {
    /* It is 0 outside of that object. */
    uint64_t depth;
    bool is_in_string;
    bool is_escaped;
    /* The start of the latest string, and its whole length. */
    char string[16];
    uint64_t string_length;
} wrapper_state;

typedef struct scanner {
    gzFile file;
    char *window;
    size_t at;
    size_t end;
    /* How much of the text lies before the window. */
    uint64_t passed;
    wrapper_state wrapper;
    bool has_begun;
    bool is_in_array;
    bool has_closed;
} scanner;

/* Returns false, with errno, if it cannot. Close it either way. */
bool scanner_open(scanner *self, const char *path);
void scanner_close(scanner *self);

/* The object lives until the next call. Only its braces and quotes have been looked at. */
scan_result scanner_next(scanner *self, const char **object, size_t *length);

#endif
