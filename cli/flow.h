/* Prints words on standard output, wrapped to the width of a new terminal. */
#ifndef CLI_FLOW_H
#define CLI_FLOW_H

enum {
    FLOW_WIDTH = 80
};

typedef struct flow {
    int indent;
    /* Where the line has got to. Spaces fill it up to the indent. */
    int column;
} flow;

/* Keeps the piece on one line. */
void flow_add_piece(flow *self, const char *piece, int length);
void flow_end_line(flow *self);

/* Prints up to the first line feed and ends the line. Returns what follows. */
const char *flow_add_paragraph(flow *self, const char *words);

#endif
