#include "bench_flags.h"

#include <limits.h>
#include <stdlib.h>

#include "command.h"
#include "macros.h"
#include "models.h"
#include "names.h"
#include "parse.h"

enum {
    MAX_AGGREGATED = 1 << 20,
    /* Beyond it, nearly every lookup is of the first row. */
    MAX_ZIPF_EXPONENT = 10
};

/* Rows are drawn as doubles, which must tell them apart. */
static const int64_t MAX_TABLE_ROWS = INT64_C(1) << 48;

static roundel_status read_size(const flag_use *use, int64_t least, int64_t *out,
                                roundel_fault *fault)
{
    if (parse_size(use->value, out) && *out >= least)
        return ROUNDEL_OK;
    return value_refuse(use, least > 0 ? "a size above zero" : "a size such as 8, 64K or 1G",
                        fault);
}

static roundel_status read_root(const flag_use *use, int *out, roundel_fault *fault)
{
    int64_t root = EVERY_ROOT;

    if (!parse_is_word(use->value, "all") &&
        !parse_integer(use->value, 0, ROUNDEL_MAX_RANKS - 1, &root))
        return value_refuse(use, "a rank, or all", fault);
    *out = (int)root;
    return ROUNDEL_OK;
}

static roundel_status read_rows(const flag_use *use, int64_t *out, roundel_fault *fault)
{
    if (parse_integer(use->value, 1, MAX_TABLE_ROWS, out))
        return ROUNDEL_OK;
    return value_refuse(use, "a whole number from 1 to 2^48", fault);
}

static roundel_status read_exponent(const flag_use *use, double *out, roundel_fault *fault)
{
    char *end;

    *out = strtod(use->value, &end);
    if (end != use->value && parse_is_blank(end) && *out >= 0 && *out <= MAX_ZIPF_EXPONENT)
        return ROUNDEL_OK;
    return value_refuse(use, "a number from 0 to 10", fault);
}

enum {
    FLAG_RANKS,
    FLAG_MODEL,
    FLAG_ORDERED,
    FLAG_ITERATIONS,
    FLAG_WARMUPS,
    FLAG_CHECKS,
    FLAG_SEED,
    FLAG_JSON
};

static const flag general_flags[] = {
    [FLAG_RANKS] = {{"-np", "--num-proc"}, "N", "Start N ranks on this host"},
    [FLAG_MODEL] = {{"--model"}, "MODEL", "Time a step of this model's gradients"},
    [FLAG_ORDERED] = {{"--ordered"}, NULL, "Skip negotiation; not with priority"},
    [FLAG_ITERATIONS] = {{"-n", "--iters"}, "N", "Timed iterations (default: 20)"},
    [FLAG_WARMUPS] = {{"-w", "--warmup_iters"}, "N", "Untimed iterations before them (default: 5)"},
    [FLAG_CHECKS] = {{"-c", "--check"}, "N", "Checked iterations after them (default: 1)"},
    [FLAG_SEED] = {{"--seed"}, "N", "Selects the values that ranks hand in (default: 0)"},
    [FLAG_JSON] = {{"-J", "--output_file"},
                   "FILE",
                   "Write JSON too; - prints it instead of the table"},
    HELP_FLAG,
};

static roundel_status apply_general(const flag_use *use, void *args, roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;
    settings *out = args;
    size_t index;

    switch (use->index) {
    case FLAG_RANKS:
        return value_integer(use, 1, ROUNDEL_MAX_RANKS, &out->ranks_to_start, fault);
    case FLAG_ITERATIONS:
        return value_integer(use, 1, INT_MAX, &out->iterations, fault);
    case FLAG_WARMUPS:
        return value_integer(use, 0, INT_MAX, &out->warmups, fault);
    case FLAG_CHECKS:
        return value_integer(use, 0, INT_MAX, &out->checks, fault);
    case FLAG_SEED:
        return value_integer(use, 0, INT_MAX, &out->seed, fault);
    case FLAG_MODEL:
        status = choose_name(use, model_name, &index, fault);
        out->model = model_name(index);
        break;
    case FLAG_ORDERED:
        out->is_ordered = true;
        break;
    default:
        out->json_path = use->value;
    }
    return status;
}

enum {
    FLAG_MIN_BYTES,
    FLAG_MAX_BYTES,
    FLAG_STEP_BYTES,
    FLAG_STEP_FACTOR,
    FLAG_AGGREGATED,
    FLAG_ROOT
};

static const flag sweep_flags[] = {
    [FLAG_MIN_BYTES] = {{"-b", "--minbytes"},
                        "SIZE",
                        "The first size (default: 32M, or -e if less)"},
    [FLAG_MAX_BYTES] = {{"-e", "--maxbytes"},
                        "SIZE",
                        "The last size (default: 32M, or -b if more)"},
    [FLAG_STEP_BYTES] = {{"-i", "--stepbytes"}, "SIZE", "Add this between sizes (default: 1M)"},
    [FLAG_STEP_FACTOR] = {{"-f", "--stepfactor"}, "N", "Multiply by this between sizes instead"},
    [FLAG_AGGREGATED] = {{"-m", "--agg_iters"}, "N", "Operations in flight together (default: 1)"},
    [FLAG_ROOT] = {{"-r", "--root"}, "RANK", "The root, if there is one, or all (default: 0)"},
};

static roundel_status apply_sweep(const flag_use *use, void *args, roundel_fault *fault)
{
    settings *out = args;

    out->given.for_sweep = use->name;
    switch (use->index) {
    case FLAG_MIN_BYTES:
        return read_size(use, 0, &out->min_bytes, fault);
    case FLAG_MAX_BYTES:
        return read_size(use, 0, &out->max_bytes, fault);
    case FLAG_STEP_BYTES:
        return read_size(use, 1, &out->step_bytes, fault);
    case FLAG_STEP_FACTOR:
        return value_integer(use, 1, INT_MAX, &out->step_factor, fault);
    case FLAG_AGGREGATED:
        return value_integer(use, 1, MAX_AGGREGATED, &out->aggregated, fault);
    default:
        return read_root(use, &out->root, fault);
    }
}

enum {
    FLAG_TYPE,
    FLAG_REDUCTION,
    FLAG_DEVICE,
    FLAG_WIRE,
    FLAG_GROUPED
};

static const flag tensor_flags[] = {
    [FLAG_TYPE] = {{"-d", "--datatype"}, "TYPE", "The element type (default: float32)"},
    [FLAG_REDUCTION] = {{"-o", "--op"},
                        "REDUCTION",
                        "The reduction, if there is one (default: sum)"},
    [FLAG_DEVICE] = {{"--device"}, "KIND", "Where tensors are: host or cuda (default: host)"},
    [FLAG_WIRE] = {{"--wire"}, "TYPE", "Send float32 sums as float16, bfloat16 or int8"},
    [FLAG_GROUPED] = {{"--grouped"}, NULL, "Submit a step's tensors, or those of -m, as one"},
};

static roundel_status apply_tensor(const flag_use *use, void *args, roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;
    settings *out = args;
    size_t index;

    out->given.for_tensors = use->name;
    switch (use->index) {
    case FLAG_TYPE:
        status = choose_name(use, type_name, &index, fault);
        out->type = type_at(index);
        break;
    case FLAG_REDUCTION:
        status = choose_name(use, reduction_name, &index, fault);
        out->reduction = reduction_at(index);
        break;
    case FLAG_DEVICE:
        status = choose_name(use, device_name, &index, fault);
        out->uses_cuda = index == ROUNDEL_MEMORY_CUDA;
        break;
    case FLAG_WIRE:
        status = choose_name(use, wire_name, &index, fault);
        out->wire = wire_type_at(index);
        break;
    default:
        out->is_grouped = true;
    }
    return status;
}

enum {
    FLAG_ROWS,
    FLAG_WIDTH,
    FLAG_LOOKUPS,
    FLAG_ZIPF
};

static const flag sparse_flags[] = {
    [FLAG_ROWS] = {{"--rows"}, "N", "The table's rows (default: 1000000)"},
    [FLAG_WIDTH] = {{"--width"}, "N", "The elements in a row (default: 64)"},
    [FLAG_LOOKUPS] = {{"--lookups"}, "N", "The rows that each rank looks up (default: 20000)"},
    [FLAG_ZIPF] = {{"--zipf"}, "EXPONENT", "The lookups' skew; 0 for none (default: 1.1)"},
};

static roundel_status apply_sparse(const flag_use *use, void *args, roundel_fault *fault)
{
    settings *out = args;

    out->given.for_sparse = use->name;
    switch (use->index) {
    case FLAG_ROWS:
        return read_rows(use, &out->table.rows, fault);
    case FLAG_WIDTH:
        return value_integer(use, 1, INT_MAX, &out->table.width, fault);
    case FLAG_LOOKUPS:
        return value_integer(use, 1, INT_MAX, &out->table.lookups, fault);
    default:
        return read_exponent(use, &out->table.exponent, fault);
    }
}

enum {
    FLAG_SMALL,
    FLAG_LARGE
};

static const flag priority_flags[] = {
    [FLAG_SMALL] = {{"--small"}, "SIZE", "The tensor that is timed (default: 1K)"},
    [FLAG_LARGE] = {{"--large"}, "SIZE", "The one beside it (default: 1G)"},
};

static roundel_status apply_priority(const flag_use *use, void *args, roundel_fault *fault)
{
    settings *out = args;

    out->given.for_priority = use->name;
    if (use->index == FLAG_SMALL)
        return read_size(use, 0, &out->small_bytes, fault);
    return read_size(use, 0, &out->large_bytes, fault);
}

const flag_group *const bench_flag_groups[] = {
    FLAG_GROUP("Flags", general_flags, apply_general),
    FLAG_GROUP("Flags for a range of sizes", sweep_flags, apply_sweep),
    FLAG_GROUP("Flags for a range of sizes or a model", tensor_flags, apply_tensor),
    FLAG_GROUP("Flags for sparse", sparse_flags, apply_sparse),
    FLAG_GROUP("Flags for priority", priority_flags, apply_priority),
    NULL,
};

void bench_flags_remove_ranks(char **words)
{
    char **kept = words;

    while (*words) {
        char **start = words;
        roundel_fault fault;
        flag_use use;

        if (!flag_is_next(words))
            words++;
        else if (flag_read(bench_flag_groups, &words, &use, &fault) == ROUNDEL_OK &&
                 use.group->flags == general_flags && use.index == FLAG_RANKS)
            continue;
        while (start < words)
            *kept++ = *start++;
    }
    *kept = NULL;
}
