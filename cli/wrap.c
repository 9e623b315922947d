#include "wrap.h"

#include <stdio.h>
#include <string.h>

void wrap_end_line(line_wrapper *self)
{
    putchar('\n');
    self->column = 0;
}

void wrap_add_piece(line_wrapper *self, const char *piece, int length)
{
    if (self->column > self->indent && self->column + 1 + length > WRAP_WIDTH)
        wrap_end_line(self);

    int gap = self->column > self->indent ? 1 : self->indent - self->column;
    printf("%*s%.*s", gap, "", length, piece);
    self->column += gap + length;
}

const char *wrap_add_paragraph(line_wrapper *self, const char *words)
{
    while (*words != '\0' && *words != '\n') {
        size_t length = strcspn(words, " \n");

        wrap_add_piece(self, words, (int)length);
        words += length;
        if (*words == ' ')
            words++;
    }
    wrap_end_line(self);
    return words + strspn(words, "\n");
}
