#include <inttypes.h>
#include <stdlib.h>

#include "signature.h"

static void add_collective(text *out, const signature *given)
{
    text_add(out, "%s", collective_traits_of(given->params.collective)->name);
}

static void add_dtype(text *out, const signature *given)
{
    text_add(out, "%s", dtype_name(given->params.dtype));
}

static void add_shape(text *out, const signature *given)
{
    text_add(out, "[");
    for (int i = 0; i < given->dimensions; i++) {
        if (i == 0 && traits_of(given)->ragged)
            text_add(out, "any");
        else
            text_add(out, "%s%" PRId64, i > 0 ? ", " : "", given->shape[i]);
    }
    text_add(out, "]");
}

static void add_reduction(text *out, const signature *given)
{
    text_add(out, "%s", reduction_name(given->params.reduction));
}

static void add_root(text *out, const signature *given)
{
    text_add(out, "%d", given->params.root);
}

/* Briefly if that is exact, so that two factors never look alike. */
static void add_factor(text *out, double factor)
{
    char brief[32];
    text attempt = TEXT_IN(brief);

    text_add(&attempt, "%g", factor);
    text_add(out, strtod(brief, NULL) == factor ? "%g" : "%.17g", factor);
}

static void add_prescale(text *out, const signature *given)
{
    add_factor(out, given->params.prescale);
}

static void add_postscale(text *out, const signature *given)
{
    add_factor(out, given->params.postscale);
}

static void add_wire_dtype(text *out, const signature *given)
{
    roundel_dtype wire = given->params.wire_dtype;

    text_add(out, "%s", wire != 0 ? dtype_name(wire) : "none");
}

static void add_priority(text *out, const signature *given)
{
    text_add(out, "%d", given->params.priority);
}

static void add_memory(text *out, const signature *given)
{
    text_add(out, "%s", given->params.memory == ROUNDEL_MEMORY_CUDA ? "cuda" : "host");
}

static void add_skips_zero_rows(text *out, const signature *given)
{
    text_add(out, "%d", given->params.skips_zero_rows);
}

static void add_table_rows(text *out, const signature *given)
{
    text_add(out, "%" PRId64, given->table_rows);
}

static void add_subject(text *out, const signature *given)
{
    if (given->subject_length > 0)
        text_add(out, "%.*s", (int)given->subject_length, given->subject);
}

const signature_field signature_fields[SIGNATURE_FIELDS] = {
    {"collective", add_collective},
    [FIELD_DTYPE] = {"dtype", add_dtype},
    {"shape", add_shape},
    [FIELD_REDUCTION] = {"reduction", add_reduction},
    {"root", add_root},
    {"prescale", add_prescale},
    {"postscale", add_postscale},
    {"wire_dtype", add_wire_dtype},
    {"priority", add_priority},
    {"memory", add_memory},
    {"skips_zero_rows", add_skips_zero_rows},
    {"table_rows", add_table_rows},
    {"the set", add_subject},
};
