#include "flow.h"

#include <stdio.h>
#include <string.h>

void flow_end_line(flow *self)
{
    putchar('\n');
    self->column = 0;
}

void flow_add_piece(flow *self, const char *piece, int length)
{
    if (self->column > self->indent && self->column + 1 + length > FLOW_WIDTH)
        flow_end_line(self);

    int gap = self->column > self->indent ? 1 : self->indent - self->column;
    printf("%*s%.*s", gap, "", length, piece);
    self->column += gap + length;
}

const char *flow_add_paragraph(flow *self, const char *words)
{
    while (*words != '\0' && *words != '\n') {
        size_t length = strcspn(words, " \n");

        flow_add_piece(self, words, (int)length);
        words += length + (words[length] == ' ');
    }
    flow_end_line(self);
    return words + strspn(words, "\n");
}
