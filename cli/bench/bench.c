/* `roundel bench` */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "bench_flags.h"
#include "benchmarks.h"
#include "help.h"
#include "models.h"
#include "names.h"
#include "run/supervisor.h"

static const benchmark *const benchmarks[] = {
    [MODE_SWEEP] = &sweep_benchmark,       [MODE_STEP] = &step_benchmark,
    [MODE_BARRIER] = &barrier_benchmark,   [MODE_SPARSE] = &sparse_benchmark,
    [MODE_PRIORITY] = &priority_benchmark,
};

static roundel_status measure_roots(report *out, trial test, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    const benchmark *method = benchmarks[chosen->mode];

    if (!test.kind || !test.kind->has_root)
        return method->measure(out, &test, fault);
    for (test.root = 0; test.root < test.ranks; test.root++)
        if ((chosen->root == EVERY_ROOT || chosen->root == test.root) &&
            method->measure(out, &test, fault) != ROUNDEL_OK)
            return fault->status;
    return ROUNDEL_OK;
}

static bool is_supported(const trial *test)
{
    bool is_average = trial_reduces_by(test, ROUNDEL_AVERAGE);

    if (test->wire)
        return test->type->dtype == ROUNDEL_FLOAT32 &&
               (is_average || trial_reduces_by(test, ROUNDEL_SUM));
    if (trial_reduces_by(test, ROUNDEL_ADASUM))
        return test->kind->id == ROUNDEL_ALLREDUCE && element_is_floating(test->type);
    return !is_average || test->type->dtype != ROUNDEL_BOOL;
}

/* "all" leaves out what the library refuses. Asked for by name, it gets the library's error. */
static bool is_wanted(const settings *chosen, const trial *test)
{
    if (chosen->reduction && chosen->reduction != test->reduction)
        return false;
    return (chosen->type && chosen->reduction) || is_supported(test);
}

static roundel_status measure_reductions(report *out, trial test, roundel_fault *fault)
{
    if (!test.kind || !collective_reduces(test.kind))
        return measure_roots(out, test, fault);
    for (size_t i = 0; (test.reduction = element_reduction_at(i)); i++)
        if (is_wanted(out->chosen, &test) && measure_roots(out, test, fault) != ROUNDEL_OK)
            return fault->status;
    return ROUNDEL_OK;
}

static roundel_status measure_types(report *out, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    trial test = {
        .kind = chosen->kind,
        .root = -1,
        .ranks = roundel_size(out->group),
        .seed = chosen->seed,
        .wire = chosen->wire,
        .gpu = out->gpu,
        .is_ordered = chosen->is_ordered,
        .is_grouped = chosen->is_grouped,
    };

    for (size_t i = 0; (test.type = element_type_at(i)); i++)
        if ((!chosen->type || chosen->type == test.type) &&
            measure_reductions(out, test, fault) != ROUNDEL_OK)
            return fault->status;
    if (!report_has_rows(out))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "%s takes none of the chosen types and reductions%s", chosen->subject,
                    chosen->wire ? " with --wire" : "");
    return ROUNDEL_OK;
}

static int measure_and_report(roundel_group *group, const settings *chosen)
{
    roundel_fault fault;
    report out;
    gpu device;

    if (settings_check_ranks(chosen, roundel_size(group), &fault) != ROUNDEL_OK)
        return command_refuse(&bench_command, &fault);
    if (chosen->uses_cuda && gpu_open(&device, roundel_local_rank(group), &fault) != ROUNDEL_OK) {
        complain("%s", fault.message);
        return EXIT_FAILURE;
    }

    roundel_status status =
        report_open(&out, group, chosen, chosen->uses_cuda ? &device : NULL, &fault);
    if (status == ROUNDEL_OK) {
        benchmarks[chosen->mode]->print_heading(&out);
        status = measure_types(&out, &fault);
    }
    if (status == ROUNDEL_OK)
        status = report_finish(&out, &fault);
    report_close(&out);
    if (status != ROUNDEL_OK)
        complain("%s", fault.message);
    return status == ROUNDEL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_as_rank(const settings *chosen)
{
    roundel_group *group;

    if (roundel_init(NULL, &group) != ROUNDEL_OK) {
        complain("%s", roundel_last_error());
        return EXIT_FAILURE;
    }

    int status = measure_and_report(group, chosen);
    if (roundel_shutdown(group) != ROUNDEL_OK && status == EXIT_SUCCESS) {
        complain("%s", roundel_last_error());
        return EXIT_FAILURE;
    }
    return status;
}

/* Only rank 0 prints results, and they go untagged so that nccl-tests' parsers can read them. */
static int start_ranks(int ranks, char **words)
{
    char program[PATH_MAX];
    size_t length = sizeof program;
    size_t count = 0;
    int error = uv_exepath(program, &length);

    while (words[count])
        count++;

    char **command = error == 0 ? calloc(count + 3, sizeof *command) : NULL;
    if (!command) {
        complain("cannot start the ranks: %s", uv_strerror(error != 0 ? error : UV_ENOMEM));
        return EXIT_FAILURE;
    }
    command[0] = program;
    command[1] = "bench";
    memcpy(command + 2, words, count * sizeof *words);

    /* A benchmark has nothing to save. */
    int status = supervisor_run(
        &(job_spec){.command = command, .size = ranks, .grace = TERMINATION_SECONDS});
    free(command);
    return status;
}

static int perform(char **words)
{
    settings chosen = settings_by_default();
    roundel_fault fault;
    int status = command_read(&bench_command, words, &chosen);

    if (status != GO_ON)
        return status;
    if (settings_complete(&chosen, &fault) != ROUNDEL_OK)
        return command_refuse(&bench_command, &fault);
    if (chosen.ranks_to_start == 0)
        return run_as_rank(&chosen);
    if (settings_check_ranks(&chosen, chosen.ranks_to_start, &fault) != ROUNDEL_OK)
        return command_refuse(&bench_command, &fault);
    bench_flags_remove_ranks(words);
    return start_ranks(chosen.ranks_to_start, words);
}

static roundel_status take_subject(char ***words, void *args, roundel_fault *fault)
{
    return choose_subject(*(*words)++, args, fault);
}

static void print_lists(void)
{
    help_print_names("Collectives", subject_name);
    help_print_names("Models", model_name);
    help_print_names("Types", type_name);
    help_print_names("Reductions", reduction_name);
}

static const example examples[] = {
    {"All-reduces from 8 bytes to 1 MiB, on two ranks",
     "roundel bench allreduce -np 2 -b 8 -e 1M -f 2"},
    {"A step of a thousand small gradients, as JSON", "roundel bench --model small -np 2 -J -"},
    {0},
};

const command bench_command = {
    .name = "bench",
    .summary = "Time a collective, or a step of a model's gradients",
    .usage = "roundel bench COLLECTIVE [FLAG...]\nroundel bench --model MODEL [FLAG...]",
    .description = "Times a collective over a range of sizes, with the flags and columns of "
                   "nccl-tests, or one step of a model's gradients. \"sparse\" times an embedding "
                   "table's gradient, and \"priority\" a small tensor beside a large one. All "
                   "check their results. Start it with any launcher, or let -np start the ranks.",
    .print_lists = print_lists,
    .groups = bench_flag_groups,
    .examples = examples,
    .take_arguments = take_subject,
    .perform = perform,
};
