#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"
#include "macros.h"
#include "text.h"
#include "utf8.h"

enum {
    /* This goes up when a field is removed or changes its meaning. */
    JSON_FORMAT_VERSION = 1,
    JSON_DIGITS = 6
};

void report_print(const report *out, const char *format, ...)
{
    va_list arguments;

    if (!out->prints_table)
        return;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    /* Under a launcher the table goes to a pipe, and each row should still appear when it is done.
     * An error stays on the stream, where main() finds it. */
    fflush(stdout);
}

/* JSON is UTF-8, and the environment need not be. */
static json_t *encode_user_text(const char *string)
{
    char *clean = utf8_sanitize(string);
    json_t *encoded = clean ? json_string(clean) : NULL;

    free(clean);
    return encoded;
}

static void note_fact(const char *topic, const char *name, const char *value, const char *note,
                      void *user)
{
    report *out = user;
    int error = 0;

    (void)note;
    if (strcmp(topic, "option") == 0) {
        if (out->document)
            error = json_object_set_new(json_object_get(out->document, "options"), name,
                                        encode_user_text(value));
    } else if (strcmp(value, "in use") == 0) {
        report_print(out, ", %s %s", topic, name);
        if (json_object_get(out->document, topic))
            error = json_array_append_new(json_object_get(out->document, topic), json_string(name));
    }
    if (error != 0)
        out->is_incomplete = true;
}

/* The file is opened first, so that a bad path does not cost a whole run. */
static roundel_status start_json(report *out, roundel_fault *fault)
{
    const settings *chosen = out->chosen;

    out->prints_table = strcmp(chosen->json_path, "-") != 0;
    out->json_file = out->prints_table ? fopen(chosen->json_path, "we") : stdout;
    if (!out->json_file)
        return fail_errno(fault, "-J %s", quote(chosen->json_path).string);
    out->document = json_pack(
        "{si ss ss ss? si s[] s[] s{} si si si si si ss? sb sb ss ss? s[]}", "format_version",
        JSON_FORMAT_VERSION, "roundel_version", roundel_version(), "collective", chosen->subject,
        "model", chosen->model, "ranks", roundel_size(out->group), "transport", "kernels",
        "options", "iterations", chosen->iterations, "warmups", chosen->warmups, "checks",
        chosen->checks, "aggregated", chosen->aggregated, "seed", chosen->seed, "wire",
        chosen->wire ? chosen->wire->name : NULL, "ordered", chosen->is_ordered, "grouped",
        chosen->is_grouped, "device", out->gpu ? "cuda" : "host", "gpu",
        out->gpu ? out->gpu->name.string : NULL, "results");
    return out->document ? ROUNDEL_OK : fail_no_memory(fault);
}

roundel_status report_open(report *out, roundel_group *group, const settings *chosen,
                           const gpu *device, roundel_fault *fault)
{
    bool is_first = roundel_rank(group) == 0;

    *out = (report){.group = group, .chosen = chosen, .gpu = device, .prints_table = is_first};
    if (is_first && chosen->json_path && start_json(out, fault) != ROUNDEL_OK)
        return fault->status;

    report_print(out, "# roundel %s %s: ranks %d", roundel_version(), chosen->subject,
                 roundel_size(group));
    if (from_library(roundel_inspect(group, note_fact, out), fault) != ROUNDEL_OK)
        return fault->status;
    if (device)
        report_print(out, ", device cuda (%s)", device->name.string);
    if (chosen->wire)
        report_print(out, ", wire %s", chosen->wire->name);
    report_print(out, "%s%s", chosen->is_ordered ? ", ordered" : "",
                 chosen->is_grouped ? ", grouped" : "");
    report_print(out, "\n# warmup iters: %d iters: %d agg iters: %d validation: %d\n#\n",
                 chosen->warmups, chosen->iterations, chosen->aggregated, chosen->checks);
    return ROUNDEL_OK;
}

roundel_status report_gather(report *out, const cost *own, int64_t wrong, measurement *result,
                             roundel_fault *fault)
{
    int ranks = roundel_size(out->group);
    double sums[] = {own->seconds, own->sent_bytes, (double)wrong};

    if (library_reduce(out->group, sums, COUNT_OF(sums), ROUNDEL_SUM, fault) != ROUNDEL_OK)
        return fault->status;
    *result = (measurement){
        .microseconds = sums[0] / ranks * 1e6,
        .sent_bytes = llround(sums[1] / ranks),
        /* The code under test made the sum, so it may add to this rank's count but not hide it. */
        .wrong = sums[2] > (double)wrong && sums[2] < 0x1p53 ? (int64_t)sums[2] : wrong,
    };
    out->wrong += result->wrong;
    return ROUNDEL_OK;
}

void report_rate(report *out, int64_t bytes, measurement *result)
{
    double factor = out->chosen->kind->bus_factor(roundel_size(out->group));

    if (result->microseconds > 0)
        result->algorithm_bandwidth = (double)bytes / result->microseconds * 1e-3;
    result->bus_bandwidth = result->algorithm_bandwidth * factor;
    out->bus_bandwidth_sum += result->bus_bandwidth;
    out->bandwidth_count++;
}

void report_print_time(const report *out, double microseconds)
{
    int decimals = microseconds < 100 ? 2 : microseconds < 10000 ? 1 : 0;

    report_print(out, "  %7.*f", decimals, microseconds);
}

void report_print_wrong(const report *out, int64_t wrong)
{
    if (out->chosen->checks > 0)
        report_print(out, " %6" PRId64, wrong);
    else
        report_print(out, " %6s", "N/A");
}

void report_print_measurement(const report *out, const measurement *result)
{
    if (!result) {
        report_print(out, "%9s%8s%8s%7s", "N/A", "N/A", "N/A", "N/A");
        return;
    }
    report_print_time(out, result->microseconds);
    report_print(out, "  %6.2f  %6.2f", result->algorithm_bandwidth, result->bus_bandwidth);
    report_print_wrong(out, result->wrong);
}

json_t *report_encode_wrong(const report *out, int64_t wrong)
{
    return out->chosen->checks > 0 ? json_integer(wrong) : json_null();
}

json_t *report_encode_measurement(const report *out, const measurement *result)
{
    if (!result)
        return json_null();
    return json_pack("{sf sf sf sI so}", "time_us", result->microseconds, "algbw_gb_per_s",
                     result->algorithm_bandwidth, "busbw_gb_per_s", result->bus_bandwidth,
                     "sent_bytes", (json_int_t)result->sent_bytes, "wrong",
                     report_encode_wrong(out, result->wrong));
}

void report_add_row(report *out, json_t *row)
{
    out->row_count++;
    if (!out->document)
        json_decref(row);
    else if (json_array_append_new(json_object_get(out->document, "results"), row) != 0)
        out->is_incomplete = true;
}

bool report_has_rows(const report *out)
{
    return out->row_count > 0;
}

static roundel_status write_json(report *out, double bus_bandwidth, roundel_fault *fault)
{
    size_t style = JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS);

    if (json_object_set_new(out->document, "wrong", report_encode_wrong(out, out->wrong)) != 0 ||
        json_object_set_new(out->document, "mean_busbw_gb_per_s",
                            out->bandwidth_count > 0 ? json_real(bus_bandwidth) : json_null()) !=
            0 ||
        out->is_incomplete)
        return fail_no_memory(fault);
    if (json_dumpf(out->document, out->json_file, style) != 0 ||
        fputc('\n', out->json_file) == EOF || fflush(out->json_file) != 0)
        return fail_errno(fault, "-J %s", quote(out->chosen->json_path).string);
    return ROUNDEL_OK;
}

roundel_status report_finish(report *out, roundel_fault *fault)
{
    double bus_bandwidth = out->bus_bandwidth_sum / (double)MAX(out->bandwidth_count, 1);

    if (out->chosen->checks > 0)
        report_print(out, "# Out of bounds values : %" PRId64 " %s\n", out->wrong,
                     out->wrong == 0 ? "OK" : "FAILED");
    if (out->bandwidth_count > 0)
        report_print(out, "# Avg bus bandwidth    : %g\n", bus_bandwidth);
    if (out->document && write_json(out, bus_bandwidth, fault) != ROUNDEL_OK)
        return fault->status;
    if (out->wrong > 0)
        return fail(fault, ROUNDEL_ERROR_MISMATCH, "%" PRId64 " elements were wrong", out->wrong);
    return ROUNDEL_OK;
}

void report_close(report *out)
{
    if (out->json_file && out->json_file != stdout)
        fclose(out->json_file);
    json_decref(out->document);
}
