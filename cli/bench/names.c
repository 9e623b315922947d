#include "names.h"

#include "macros.h"
#include "parse.h"
#include "text.h"

/* These benchmarks are named like a collective, but are not a sweep. */
static const struct {
    const char *name;
    benchmark_mode mode;
} special_subjects[] = {
    {"barrier", MODE_BARRIER},
    {"sparse", MODE_SPARSE},
    {"priority", MODE_PRIORITY},
};

static size_t count_collectives(void)
{
    size_t count = 0;

    while (collective_at(count))
        count++;
    return count;
}

const char *subject_name(size_t index)
{
    if (collective_at(index))
        return collective_at(index)->name;
    index -= count_collectives();
    return index < COUNT_OF(special_subjects) ? special_subjects[index].name : NULL;
}

const element_type *wire_type_at(size_t index)
{
    static const roundel_dtype dtypes[] = {ROUNDEL_FLOAT16, ROUNDEL_BFLOAT16, ROUNDEL_INT8};

    return index < COUNT_OF(dtypes) ? element_type_of(dtypes[index]) : NULL;
}

const char *wire_name(size_t index)
{
    return wire_type_at(index) ? wire_type_at(index)->name : NULL;
}

const char *device_name(size_t index)
{
    static const char *const names[] = {
        [ROUNDEL_MEMORY_HOST] = "host", [ROUNDEL_MEMORY_CUDA] = "cuda"};

    return index < COUNT_OF(names) ? names[index] : NULL;
}

const element_type *type_at(size_t index)
{
    return index > 0 ? element_type_at(index - 1) : NULL;
}

const char *type_name(size_t index)
{
    return type_at(index) ? type_at(index)->name : index == 0 ? "all" : NULL;
}

const element_reduction *reduction_at(size_t index)
{
    return index > 0 ? element_reduction_at(index - 1) : NULL;
}

const char *reduction_name(size_t index)
{
    return reduction_at(index) ? reduction_at(index)->name : index == 0 ? "all" : NULL;
}

static const char *translate_nccl_name(const char *word)
{
    static const char *const synonyms[][2] = {
        {"half", "float16"},         {"float", "float32"},
        {"double", "float64"},       {"prod", "product"},
        {"avg", "average"},          {"all_reduce", "allreduce"},
        {"all_gather", "allgather"}, {"reducescatter", "reduce_scatter"},
        {"all_to_all", "alltoall"},
    };

    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (parse_is_word(word, synonyms[i][0]))
            return synonyms[i][1];
    return word;
}

roundel_status choose_name(const flag_use *use, name_at *names, size_t *index, roundel_fault *fault)
{
    const char *word = translate_nccl_name(use->value);

    for (*index = 0; names(*index); ++*index)
        if (parse_is_word(word, names(*index)))
            return ROUNDEL_OK;
    return value_choice(use, names, index, fault);
}

roundel_status choose_subject(const char *word, settings *out, roundel_fault *fault)
{
    size_t index;

    if (out->subject)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s", quote(word).string);
    if (choose_name(&(flag_use){.name = "collective", .value = word}, subject_name, &index,
                    fault) != ROUNDEL_OK)
        return fault->status;
    out->subject = subject_name(index);
    out->kind = collective_at(index);
    if (!out->kind)
        out->mode = special_subjects[index - count_collectives()].mode;
    return ROUNDEL_OK;
}
