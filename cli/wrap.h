/* Prints words on standard output, wrapped to the width of a new terminal. */
#ifndef CLI_WRAP_H
#define CLI_WRAP_H

enum {
    WRAP_WIDTH = 80
};

typedef struct line_wrapper {
    int indent;
    /* The next character goes in this column, or at the indent if that is further right. */
    int column;
} line_wrapper;

/* Keeps the piece on one line. */
void wrap_add_piece(line_wrapper *self, const char *piece, int length);
void wrap_end_line(line_wrapper *self);

/* Prints up to the first line feed and ends the line. Returns what follows. */
const char *wrap_add_paragraph(line_wrapper *self, const char *words);

#endif
