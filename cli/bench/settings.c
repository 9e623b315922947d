#include "settings.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "flags.h"
#include "macros.h"
#include "models.h"
#include "parse.h"
#include "text.h"

enum {
    DEFAULT_BYTES = 32 << 20,
    DEFAULT_STEP_BYTES = 1 << 20,
    MOST_AGGREGATED = 1 << 20,
    UNSET = -1
};

typedef enum flag_index {
    FLAG_RANKS,
    FLAG_MODEL,
    FLAG_MIN_BYTES,
    FLAG_MAX_BYTES,
    FLAG_STEP_BYTES,
    FLAG_STEP_FACTOR,
    FLAG_AGGREGATED,
    FLAG_ROOT,
    FLAG_TYPE,
    FLAG_REDUCTION,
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
    [FLAG_MIN_BYTES] = {"-b", "--minbytes", "SIZE", "The first size (default 32M)"},
    [FLAG_MAX_BYTES] = {"-e", "--maxbytes", "SIZE", "The last size (default 32M)"},
    [FLAG_STEP_BYTES] = {"-i", "--stepbytes", "SIZE", "Add this between sizes (default 1M)"},
    [FLAG_STEP_FACTOR] = {"-f", "--stepfactor", "N", "Multiply by this between sizes instead"},
    [FLAG_AGGREGATED] = {"-m", "--agg_iters", "N", "Operations in flight together (default 1)"},
    [FLAG_ROOT] = {"-r", "--root", "RANK", "The root of a broadcast, or all (default 0)"},
    [FLAG_TYPE] = {"-d", "--datatype", "TYPE", "The element type, or all (default float32)"},
    [FLAG_REDUCTION] = {"-o", "--op", "REDUCTION", "The reduction, or all (default sum)"},
    [FLAG_ITERATIONS] = {"-n", "--iters", "N", "Timed iterations (default 20)"},
    [FLAG_WARMUPS] = {"-w", "--warmup_iters", "N", "Untimed iterations before them (default 5)"},
    [FLAG_CHECKS] = {"-c", "--check", "N", "Checked iterations after them (default 1)"},
    [FLAG_SEED] = {NULL, "--seed", "N", "Selects the values that ranks hand in (default 0)"},
    [FLAG_JSON] = {"-J", "--output_file", "FILE", "Write JSON too; - prints it without the table"},
    [FLAG_HELP] = HELP_FLAG,
};

/* A list of names that ends in NULL. */
typedef const char *name_at(size_t index);

static const char *collective_name(size_t index)
{
    return collective_at(index) ? collective_at(index)->name : NULL;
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
        {"half", "float16"}, {"float", "float32"}, {"double", "float64"},
        {"prod", "product"}, {"avg", "average"},   {"all_reduce", "allreduce"},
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
    case FLAG_TYPE:
        status = choose(use, type_name, true, &index, fault);
        out->type = element_type_at(index);
        break;
    case FLAG_REDUCTION:
        status = choose(use, reduction_name, true, &index, fault);
        out->reduction = element_reduction_at(index);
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

static roundel_status read_collective(const char *word, settings *out, roundel_fault *fault)
{
    size_t index;

    if (out->kind)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s", quote(word).string);
    if (choose(&(flag_use){.name = "collective", .value = word}, collective_name, false, &index,
               fault) != ROUNDEL_OK)
        return fault->status;
    out->kind = collective_at(index);
    return ROUNDEL_OK;
}

static void remove_words(char **first, char *const *end)
{
    while ((*first++ = *end++))
        continue;
}

/* Leaves the name of a flag that only a sweep can use in `sweep_flag`. */
static roundel_status read_next(char ***words, settings *out, const char **sweep_flag,
                                roundel_fault *fault)
{
    char **start = *words;
    flag_use use;

    if (!flag_is_next(start))
        return read_collective(*(*words)++, out, fault);
    if (flag_read(flags, COUNT_OF(flags), words, &use, fault) != ROUNDEL_OK)
        return fault->status;
    if (use.index >= FLAG_MIN_BYTES && use.index <= FLAG_ROOT)
        *sweep_flag = use.name;
    if (use.index == FLAG_RANKS) {
        remove_words(start, *words);
        *words = start;
    }
    return apply(&use, out, fault);
}

static roundel_status complete_step(settings *out, const char *sweep_flag, roundel_fault *fault)
{
    const collective *allreduce = collective_at(0);

    if (sweep_flag || (out->kind && out->kind != allreduce))
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s does not go with --model",
                    sweep_flag ? sweep_flag : out->kind->name);
    out->kind = allreduce;
    return ROUNDEL_OK;
}

static roundel_status complete_sweep(settings *out, roundel_fault *fault)
{
    if (!out->kind)
        return fail(fault, ROUNDEL_ERROR_INVALID, "nothing to time: expected --model, or %s",
                    list_names("one of ", collective_name).string);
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
    settings out = {
        .reduction = element_reduction_at(ROUNDEL_SUM),
        .min_bytes = UNSET,
        .max_bytes = UNSET,
        .step_bytes = DEFAULT_STEP_BYTES,
        .step_factor = 1,
        .iterations = 20,
        .warmups = 5,
        .checks = 1,
        .aggregated = 1,
    };

    for (size_t i = 0; element_type_at(i); i++)
        if (element_type_at(i)->dtype == ROUNDEL_FLOAT32)
            out.type = element_type_at(i);
    return out;
}

roundel_status settings_read(char **words, settings *out, roundel_fault *fault)
{
    const char *sweep_flag = NULL;

    *out = defaults();
    while (*words) {
        if (read_next(&words, out, &sweep_flag, fault) != ROUNDEL_OK)
            return fault->status;
        if (out->wants_help)
            return ROUNDEL_OK;
    }
    return out->model ? complete_step(out, sweep_flag, fault) : complete_sweep(out, fault);
}

roundel_status settings_check_ranks(const settings *chosen, int ranks, roundel_fault *fault)
{
    if (chosen->kind->has_root && chosen->root >= ranks)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-r %d: the last rank of this job is %d",
                    chosen->root, ranks - 1);
    return ROUNDEL_OK;
}

void settings_print_help(void)
{
    puts("Usage: roundel bench COLLECTIVE [FLAG...]\n"
         "       roundel bench --model NAME [FLAG...]\n\n"
         "Times a collective over a range of sizes, with the flags and columns of nccl-tests, or\n"
         "one step of a model's gradients. Either way it checks the results. Start it with any\n"
         "launcher, or let -np start the ranks.\n");
    puts(list_names("Collectives: ", collective_name).string);
    puts(list_names("Models:      ", model_name).string);
    puts(list_names("Reductions:  ", reduction_name).string);
    puts(list_names("Types:       ", type_name).string);
    flags_print(flags, COUNT_OF(flags));
}
