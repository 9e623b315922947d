/* Splits a JSON array of objects into those objects, holding only a window of the file. */
#ifndef REPORT_SCANNER_H
#define REPORT_SCANNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum scan_result {
    SCAN_OBJECT,
    SCAN_END,
    /* The file ends before the array does. */
    SCAN_CUT,
    SCAN_MALFORMED,
    /* errno says why. */
    SCAN_FAILED
} scan_result;

typedef struct scanner {
    int file;
    char *window;
    size_t at;
    size_t end;
    /* How much of the file lies before the window. */
    uint64_t passed;
    bool has_opened;
    bool has_closed;
} scanner;

/* The file stays the caller's. Returns false if memory ran out. */
bool scanner_init(scanner *self, int file);
void scanner_free(scanner *self);

/* The object lives until the next call. Only its braces and quotes have been looked at. */
scan_result scanner_next(scanner *self, const char **object, size_t *length);

#endif
