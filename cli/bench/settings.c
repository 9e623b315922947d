#include "settings.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "flags.h"
#include "macros.h"
#include "models.h"
#include "parse.h"
#include "text.h"

enum {
    DEFAULT_BYTES = 32 << 20,
    DEFAULT_STEP_BYTES = 1 << 20,
    DEFAULT_SMALL_BYTES = 1 << 10,
    DEFAULT_LARGE_BYTES = 1 << 30,
    MOST_AGGREGATED = 1 << 20,
    /* Beyond it, nearly every lookup is of the first row. */
    STEEPEST_ZIPF = 10,
    UNSET = -1
};

/* Rows are drawn as doubles, which must tell them apart. */
static const int64_t MOST_TABLE_ROWS = INT64_C(1) << 48;

typedef enum flag_index {
    FLAG_RANKS,
    FLAG_MODEL,
    FLAG_DEVICE,
    FLAG_MIN_BYTES,
    FLAG_MAX_BYTES,
    FLAG_STEP_BYTES,
    FLAG_STEP_FACTOR,
    FLAG_AGGREGATED,
    FLAG_ROOT,
    FLAG_TYPE,
    FLAG_REDUCTION,
    FLAG_WIRE,
    FLAG_GROUPED,
    FLAG_ORDERED,
    FLAG_ROWS,
    FLAG_WIDTH,
    FLAG_LOOKUPS,
    FLAG_ZIPF,
    FLAG_SMALL,
    FLAG_LARGE,
    FLAG_ITERATIONS,
    FLAG_WARMUPS,
    FLAG_CHECKS,
    FLAG_SEED,
    FLAG_JSON,
    FLAG_HELP
} flag_index;

static const flag flags[] = {
    [FLAG_RANKS] = {"-np", "--num-proc", "N", "Start N ranks on this host"},
    [FLAG_MODEL] = {NULL, "--model", "NAME", "Time a step of this model's gradients"},
    [FLAG_DEVICE] = {NULL, "--device", "KIND", "Where tensors are: host or cuda (default host)"},
    [FLAG_MIN_BYTES] = {"-b", "--minbytes", "SIZE", "The first size (default 32M)"},
    [FLAG_MAX_BYTES] = {"-e", "--maxbytes", "SIZE", "The last size (default 32M)"},
    [FLAG_STEP_BYTES] = {"-i", "--stepbytes", "SIZE", "Add this between sizes (default 1M)"},
    [FLAG_STEP_FACTOR] = {"-f", "--stepfactor", "N", "Multiply by this between sizes instead"},
    [FLAG_AGGREGATED] = {"-m", "--agg_iters", "N", "Operations in flight together (default 1)"},
    [FLAG_ROOT] = {"-r", "--root", "RANK", "The root, if there is one, or all (default 0)"},
    [FLAG_TYPE] = {"-d", "--datatype", "TYPE", "The element type, or all (default float32)"},
    [FLAG_REDUCTION] = {"-o", "--op", "REDUCTION", "The reduction, or all (default sum)"},
    [FLAG_WIRE] = {NULL, "--wire", "TYPE", "Send float32 sums as float16 or bfloat16"},
    [FLAG_GROUPED] = {NULL, "--grouped", NULL, "Submit a step's tensors, or those of -m, as one"},
    [FLAG_ORDERED] = {NULL, "--ordered", NULL, "Skip negotiation"},
    [FLAG_ROWS] = {NULL, "--rows", "N", "sparse: the table's rows (default 1000000)"},
    [FLAG_WIDTH] = {NULL, "--width", "N", "sparse: the elements in a row (default 64)"},
    [FLAG_LOOKUPS] = {NULL, "--lookups", "N", "sparse: lookups on each rank (default 20000)"},
    [FLAG_ZIPF] = {NULL, "--zipf", "EXPONENT", "sparse: their skew; 0 for none (default 1.1)"},
    [FLAG_SMALL] = {NULL, "--small", "SIZE", "priority: the tensor that is timed (default 1K)"},
    [FLAG_LARGE] = {NULL, "--large", "SIZE", "priority: the one beside it (default 1G)"},
    [FLAG_ITERATIONS] = {"-n", "--iters", "N", "Timed iterations (default 20)"},
    [FLAG_WARMUPS] = {"-w", "--warmup_iters", "N", "Untimed iterations before them (default 5)"},
    [FLAG_CHECKS] = {"-c", "--check", "N", "Checked iterations after them (default 1)"},
    [FLAG_SEED] = {NULL, "--seed", "N", "Selects the values that ranks hand in (default 0)"},
    [FLAG_JSON] = {"-J", "--output_file", "FILE", "Write JSON too; - prints it without the table"},
    [FLAG_HELP] = HELP_FLAG,
};

/* The benchmarks that are named like a collective, but are not a sweep. */
static const struct {
    const char *name;
    benchmark_mode mode;
} special_subjects[] = {
    {"barrier", MODE_BARRIER},
    {"sparse", MODE_SPARSE},
    {"priority", MODE_PRIORITY},
};

/* A list of names that ends in NULL. */
typedef const char *name_at(size_t index);

static size_t count_collectives(void)
{
    size_t count = 0;

    while (collective_at(count))
        count++;
    return count;
}

static const char *subject_name(size_t index)
{
    if (collective_at(index))
        return collective_at(index)->name;
    index -= count_collectives();
    return index < COUNT_OF(special_subjects) ? special_subjects[index].name : NULL;
}

static const element_type *wire_type_at(size_t index)
{
    static const roundel_dtype dtypes[] = {ROUNDEL_FLOAT16, ROUNDEL_BFLOAT16};

    return index < COUNT_OF(dtypes) ? element_type_of(dtypes[index]) : NULL;
}

static const char *wire_name(size_t index)
{
    return wire_type_at(index) ? wire_type_at(index)->name : NULL;
}

static const char *device_name(size_t index)
{
    static const char *const names[] = {
        [ROUNDEL_MEMORY_HOST] = "host", [ROUNDEL_MEMORY_CUDA] = "cuda"};

    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *type_name(size_t index)
{
    return element_type_at(index) ? element_type_at(index)->name : NULL;
}

static const char *reduction_name(size_t index)
{
    return element_reduction_at(index) ? element_reduction_at(index)->name : NULL;
}

typedef struct name_list {
    char string[256];
} name_list;

static name_list list_names(const char *opening, name_at *names)
{
    name_list list;
    text out = TEXT_IN(list.string);

    for (size_t i = 0; names(i); i++)
        text_add(&out, "%s%s", i == 0 ? opening : ", ", names(i));
    return list;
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

/* Where `allows_all`, the word "all" gives the index past the end, at which each list has NULL. */
static roundel_status choose(const flag_use *use, name_at *names, bool allows_all, size_t *index,
                             roundel_fault *fault)
{
    const char *word = translate_nccl_name(use->value);

    for (*index = 0; names(*index); ++*index)
        if (parse_is_word(word, names(*index)))
            return ROUNDEL_OK;
    if (allows_all && parse_is_word(word, "all"))
        return ROUNDEL_OK;
    return flag_refuse(use, list_names(allows_all ? "one of all, " : "one of ", names).string,
                       fault);
}

static roundel_status read_size(const flag_use *use, int64_t least, int64_t *out,
                                roundel_fault *fault)
{
    if (parse_size(use->value, out) && *out >= least)
        return ROUNDEL_OK;
    return flag_refuse(use, least > 0 ? "a size above zero" : "a size such as 8, 64K or 1G", fault);
}

static roundel_status read_root(const flag_use *use, int *out, roundel_fault *fault)
{
    int64_t root = EVERY_ROOT;

    if (!parse_is_word(use->value, "all") &&
        !parse_integer(use->value, 0, ROUNDEL_MAX_RANKS - 1, &root))
        return flag_refuse(use, "a rank, or all", fault);
    *out = (int)root;
    return ROUNDEL_OK;
}

static roundel_status read_rows(const flag_use *use, int64_t *out, roundel_fault *fault)
{
    if (parse_integer(use->value, 1, MOST_TABLE_ROWS, out))
        return ROUNDEL_OK;
    return flag_refuse(use, "a whole number from 1 to 2^48", fault);
}

static roundel_status read_exponent(const flag_use *use, double *out, roundel_fault *fault)
{
    char *end;

    *out = strtod(use->value, &end);
    if (end != use->value && parse_is_blank(end) && *out >= 0 && *out <= STEEPEST_ZIPF)
        return ROUNDEL_OK;
    return flag_refuse(use, "a number from 0 to 10", fault);
}

static roundel_status apply(const flag_use *use, settings *out, roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;
    size_t index;

    switch ((flag_index)use->index) {
    case FLAG_RANKS:
        return flag_integer(use, 1, ROUNDEL_MAX_RANKS, &out->ranks_to_start, fault);
    case FLAG_MIN_BYTES:
        return read_size(use, 0, &out->min_bytes, fault);
    case FLAG_MAX_BYTES:
        return read_size(use, 0, &out->max_bytes, fault);
    case FLAG_STEP_BYTES:
        return read_size(use, 1, &out->step_bytes, fault);
    case FLAG_STEP_FACTOR:
        return flag_integer(use, 1, INT_MAX, &out->step_factor, fault);
    case FLAG_AGGREGATED:
        return flag_integer(use, 1, MOST_AGGREGATED, &out->aggregated, fault);
    case FLAG_ROOT:
        return read_root(use, &out->root, fault);
    case FLAG_ROWS:
        return read_rows(use, &out->table.rows, fault);
    case FLAG_WIDTH:
        return flag_integer(use, 1, INT_MAX, &out->table.width, fault);
    case FLAG_LOOKUPS:
        return flag_integer(use, 1, INT_MAX, &out->table.lookups, fault);
    case FLAG_ZIPF:
        return read_exponent(use, &out->table.exponent, fault);
    case FLAG_SMALL:
        return read_size(use, 0, &out->small_bytes, fault);
    case FLAG_LARGE:
        return read_size(use, 0, &out->large_bytes, fault);
    case FLAG_ITERATIONS:
        return flag_integer(use, 1, INT_MAX, &out->iterations, fault);
    case FLAG_WARMUPS:
        return flag_integer(use, 0, INT_MAX, &out->warmups, fault);
    case FLAG_CHECKS:
        return flag_integer(use, 0, INT_MAX, &out->checks, fault);
    case FLAG_SEED:
        return flag_integer(use, 0, INT_MAX, &out->seed, fault);
    case FLAG_MODEL:
        status = choose(use, model_name, false, &index, fault);
        out->model = model_name(index);
        break;
    case FLAG_DEVICE:
        status = choose(use, device_name, false, &index, fault);
        out->uses_cuda = index == ROUNDEL_MEMORY_CUDA;
        break;
    case FLAG_TYPE:
        status = choose(use, type_name, true, &index, fault);
        out->type = element_type_at(index);
        break;
    case FLAG_REDUCTION:
        status = choose(use, reduction_name, true, &index, fault);
        out->reduction = element_reduction_at(index);
        break;
    case FLAG_WIRE:
        status = choose(use, wire_name, false, &index, fault);
        out->wire = wire_type_at(index);
        break;
    case FLAG_GROUPED:
        out->is_grouped = true;
        break;
    case FLAG_ORDERED:
        out->is_ordered = true;
        break;
    case FLAG_JSON:
        out->json_path = use->value;
        break;
    case FLAG_HELP:
        out->wants_help = true;
        break;
    }
    return status;
}

static roundel_status read_subject(const char *word, settings *out, roundel_fault *fault)
{
    size_t index;

    if (out->subject)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s", quote(word).string);
    if (choose(&(flag_use){.name = "collective", .value = word}, subject_name, false, &index,
               fault) != ROUNDEL_OK)
        return fault->status;
    out->subject = subject_name(index);
    out->kind = collective_at(index);
    if (!out->kind)
        out->mode = special_subjects[index - count_collectives()].mode;
    return ROUNDEL_OK;
}

static void remove_words(char **first, char *const *end)
{
    while ((*first++ = *end++))
        continue;
}

/* Notes in `spellings` how each flag was given, by its index. */
static roundel_status read_next(char ***words, settings *out, const char **spellings,
                                roundel_fault *fault)
{
    char **start = *words;
    flag_use use;

    if (!flag_is_next(start))
        return read_subject(*(*words)++, out, fault);
    if (flag_read(flags, COUNT_OF(flags), words, &use, fault) != ROUNDEL_OK)
        return fault->status;
    spellings[use.index] = use.name;
    if (use.index == FLAG_RANKS) {
        remove_words(start, *words);
        *words = start;
    }
    return apply(&use, out, fault);
}

static roundel_status complete_subject(settings *out, roundel_fault *fault)
{
    const collective *allreduce = collective_at(0);

    if (!out->model && !out->subject)
        return fail(fault, ROUNDEL_ERROR_INVALID, "nothing to time: expected --model, or %s",
                    list_names("one of ", subject_name).string);
    if (out->model && out->subject && out->kind != allreduce)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s does not go with --model", out->subject);
    if (out->model) {
        out->mode = MODE_STEP;
        out->subject = allreduce->name;
    }
    if (out->mode == MODE_STEP || out->mode == MODE_PRIORITY)
        out->kind = allreduce;
    return ROUNDEL_OK;
}

/* As in nccl-tests, any collective takes -o and -r, so that one script can run them all. */
static bool flag_applies(flag_index index, const settings *chosen)
{
    bool has_tensors = chosen->mode == MODE_SWEEP || chosen->mode == MODE_STEP;

    if (index >= FLAG_MIN_BYTES && index <= FLAG_ROOT)
        return chosen->mode == MODE_SWEEP;
    if (index == FLAG_DEVICE || index == FLAG_TYPE || index == FLAG_REDUCTION ||
        index == FLAG_GROUPED)
        return has_tensors;
    if (index == FLAG_WIRE)
        return has_tensors && collective_reduces(chosen->kind);
    if (index == FLAG_ORDERED)
        return chosen->mode != MODE_PRIORITY;
    if (index >= FLAG_ROWS && index <= FLAG_ZIPF)
        return chosen->mode == MODE_SPARSE;
    if (index == FLAG_SMALL || index == FLAG_LARGE)
        return chosen->mode == MODE_PRIORITY;
    return true;
}

static roundel_status refuse_stray_flags(const settings *chosen, const char *const *spellings,
                                         roundel_fault *fault)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (spellings[i] && !flag_applies((flag_index)i, chosen))
            return fail(fault, ROUNDEL_ERROR_INVALID, "%s does not go with %s", spellings[i],
                        chosen->model ? "--model" : chosen->subject);
    return ROUNDEL_OK;
}

static roundel_status complete_sizes(settings *out, roundel_fault *fault)
{
    if (out->max_bytes == UNSET)
        out->max_bytes = MAX(out->min_bytes, DEFAULT_BYTES);
    if (out->min_bytes == UNSET)
        out->min_bytes = MIN(out->max_bytes, DEFAULT_BYTES);
    if (out->min_bytes > out->max_bytes)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-b %" PRId64 " is more than -e %" PRId64,
                    out->min_bytes, out->max_bytes);
    return ROUNDEL_OK;
}

static settings defaults(void)
{
    return (settings){
        .type = element_type_of(ROUNDEL_FLOAT32),
        .reduction = element_reduction_at(ROUNDEL_SUM),
        .min_bytes = UNSET,
        .max_bytes = UNSET,
        .step_bytes = DEFAULT_STEP_BYTES,
        .step_factor = 1,
        .table = {.rows = 1000000, .width = 64, .lookups = 20000, .exponent = 1.1},
        .small_bytes = DEFAULT_SMALL_BYTES,
        .large_bytes = DEFAULT_LARGE_BYTES,
        .iterations = 20,
        .warmups = 5,
        .checks = 1,
        .aggregated = 1,
    };
}

roundel_status settings_read(char **words, settings *out, roundel_fault *fault)
{
    const char *spellings[COUNT_OF(flags)] = {0};

    *out = defaults();
    while (*words) {
        if (read_next(&words, out, spellings, fault) != ROUNDEL_OK)
            return fault->status;
        if (out->wants_help)
            return ROUNDEL_OK;
    }
    if (complete_subject(out, fault) != ROUNDEL_OK ||
        refuse_stray_flags(out, spellings, fault) != ROUNDEL_OK)
        return fault->status;
    return complete_sizes(out, fault);
}

roundel_status settings_check_ranks(const settings *chosen, int ranks, roundel_fault *fault)
{
    if (chosen->kind && chosen->kind->has_root && chosen->root >= ranks)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-r %d: the last rank of this job is %d",
                    chosen->root, ranks - 1);
    return ROUNDEL_OK;
}

void settings_print_help(void)
{
    puts("Usage: roundel bench COLLECTIVE [FLAG...]\n"
         "       roundel bench --model NAME [FLAG...]\n\n"
         "Times a collective over a range of sizes, with the flags and columns of nccl-tests, or\n"
         "one step of a model's gradients. \"sparse\" times an embedding table's gradient, and\n"
         "\"priority\" a small tensor beside a large one. All check their results. Start it with\n"
         "any launcher, or let -np start the ranks.\n");
    puts(list_names("Collectives: ", subject_name).string);
    puts(list_names("Models:      ", model_name).string);
    puts(list_names("Reductions:  ", reduction_name).string);
    puts(list_names("Types:       ", type_name).string);
    flags_print(flags, COUNT_OF(flags));
}
