#include "note.h"

#include <math.h>
#include <roundel/roundel.h>

#include "macros.h"

/* Sums of a few such numbers still fit. It is 36 years in nanoseconds. */
#define LARGEST (UINT64_C(1) << 60)

void put_time(buffer *out, double seconds)
{
    put_number(out, MIN(nanoseconds(fabs(seconds)), LARGEST) << 1 | (seconds < 0));
}

double get_time(reader *in)
{
    uint64_t number = get_number(in, LARGEST << 1 | 1);

    return (double)(number >> 1) * (number & 1 ? -1e-9 : 1e-9);
}

void put_note(buffer *out, const note *note)
{
    put_number(out, note->kind);
    put_time(out, note->start);
    put_number(out, nanoseconds(note->end - note->start));
    put_blob(out, note->name);
    for (int i = 0; i < NOTE_VALUES; i++)
        put_number(out, note->values[i]);
}

bool get_note(reader *in, note *out)
{
    out->kind = (note_kind)get_number(in, NOTE_LIMIT - 1);
    out->start = get_time(in);
    out->end = out->start + (double)get_number(in, LARGEST) * 1e-9;
    out->name = get_blob(in, ROUNDEL_MAX_NAME_LENGTH);
    for (int i = 0; i < NOTE_VALUES; i++)
        out->values[i] = get_number(in, LARGEST);
    return !in->bad;
}
