#include "trace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include <roundel/roundel.h>

#include "descriptor.h"
#include "macros.h"
#include "scanner.h"
#include "text.h"

enum {
    FORMAT_VERSION = 1,
    ORDERED_TRACK = 5
};

/* The largest is thirty years in microseconds, or a petabyte. The recorder writes nothing finer
 * than the smallest. */
static const double largest_number = 1e15;
static const double smallest_number = 1e-3;

/* Most of a trace is these. In another spelling they are parsed, and then ignored. */
static const char stage_opening[] = "{\"cat\":\"stage\"";

static const struct category {
    const char *name;
    void (*add)(totals *, const slice *);
} categories[] = {
    {"operation", totals_add_operation},
    {"batch", totals_add_batch},
    {"blocked", totals_add_blocked},
    {"step", totals_add_step},
    {"input", totals_add_input},
    {"loss", totals_add_loss},
    {"span", NULL},
};

typedef struct trace_reader {
    quoted path;
    scanner scanner;
    totals *totals;
    /* This is the key of the first number that is out of range. */
    const char *invalid_key;
    roundel_fault *fault;
} trace_reader;

static const char *string_in(const json_t *object, const char *key)
{
    const char *found = json_string_value(json_object_get(object, key));

    return found != NULL ? found : "";
}

static double number_within(trace_reader *self, const json_t *object, const char *key, double min,
                            double max)
{
    const json_t *found = json_object_get(object, key);
    double number = json_number_value(found);

    if ((found == NULL || json_is_number(found)) && number >= min && number <= max)
        return number >= smallest_number ? number : 0;
    if (self->invalid_key == NULL)
        self->invalid_key = key;
    return min;
}

static double number_in(trace_reader *self, const json_t *object, const char *key)
{
    return number_within(self, object, key, 0, largest_number);
}

static int rank_of(trace_reader *self, const json_t *event)
{
    return (int)number_within(self, event, "pid", 1, self->totals->rank_count) - 1;
}

static roundel_status refuse_file(const trace_reader *self)
{
    return fail(self->fault, ROUNDEL_ERROR_INVALID,
                "%s is not a Roundel trace; ROUNDEL_TIMELINE=FILE records one", self->path.string);
}

static roundel_status refuse_corrupt(const trace_reader *self, const char *what)
{
    if (self->totals->ranks == NULL && self->invalid_key == NULL)
        return refuse_file(self);
    return fail(self->fault, ROUNDEL_ERROR_INVALID, "%s is damaged near byte %" PRIu64 ": %s%s%s",
                self->path.string, self->scanner.passed + self->scanner.at, what,
                self->invalid_key != NULL ? " " : "",
                self->invalid_key != NULL ? self->invalid_key : "");
}

static roundel_status read_heading(trace_reader *self, const json_t *event)
{
    const json_t *details = json_object_get(event, "args");

    if (strcmp(string_in(event, "name"), "roundel_timeline") != 0)
        return refuse_file(self);

    double version = number_within(self, details, "version", 1, largest_number);
    if (version > FORMAT_VERSION)
        return fail(self->fault, ROUNDEL_ERROR_INVALID,
                    "%s has version %g of the trace format, and this Roundel reads version %d; "
                    "use a newer one",
                    self->path.string, version, FORMAT_VERSION);

    int ranks = (int)number_within(self, details, "ranks", 1, ROUNDEL_MAX_RANKS);
    int hosts = (int)number_within(self, details, "hosts", 1, ranks);
    return totals_init(self->totals, ranks, hosts) ? ROUNDEL_OK : fail_no_memory(self->fault);
}

/* The label is "rank 3 (node7)". */
static void read_host(trace_reader *self, const json_t *event)
{
    const char *label = string_in(json_object_get(event, "args"), "name");
    const char *opening = strchr(label, '(');
    const char *closing = strrchr(label, ')');

    if (opening != NULL && closing != NULL && opening < closing)
        self->totals->ranks[rank_of(self, event)].host =
            shorten_name(opening + 1, (size_t)(closing - opening - 1));
}

static void read_slice(trace_reader *self, const json_t *event, const struct category *category)
{
    const json_t *details = json_object_get(event, "args");
    slice found = {.name = string_in(event, "name")};

    found.name_length = strlen(found.name);
    found.rank = rank_of(self, event);
    found.start = number_in(self, event, "ts");
    found.length = number_in(self, event, "dur");
    found.bytes = number_in(self, details, "bytes");
    if (category->add == totals_add_operation) {
        found.rows = number_in(self, details, "rows");
        found.zero_rows_percent = number_within(self, details, "zero_rows_percent", 0, 100);
        found.knows_zero_rows = json_object_get(details, "zero_rows_percent") != NULL;
        found.came_last = json_is_true(json_object_get(details, "came_last"));
        found.has_failed = json_is_true(json_object_get(details, "failed"));
    } else if (category->add == totals_add_batch) {
        found.tensors = number_in(self, details, "tensors");
        found.sent_bytes = number_in(self, details, "sent_bytes");
        found.network_bytes = number_in(self, details, "network_bytes");
        found.is_ordered = number_in(self, event, "tid") == ORDERED_TRACK;
    } else {
        found.blocked = number_in(self, details, "blocked_us");
        found.transfer = number_in(self, details, "transfer_us");
        found.input = number_in(self, details, "input_us");
        found.input_before = number_in(self, details, "input_before_us");
    }
    /* A loss is noted when it is noticed, which may be long after the rank's last work. */
    if (category->add != totals_add_loss)
        totals_extend_span(self->totals, &found);
    if (category->add != NULL)
        category->add(self->totals, &found);
}

static void read_event(trace_reader *self, const json_t *event)
{
    const char *category = string_in(event, "cat");

    if (category[0] == '\0' && strcmp(string_in(event, "name"), "process_name") == 0)
        read_host(self, event);
    for (size_t i = 0; i < COUNT_OF(categories); i++) {
        if (strcmp(category, categories[i].name) == 0)
            read_slice(self, event, &categories[i]);
    }
}

static roundel_status read_object(trace_reader *self, const char *object, size_t length)
{
    roundel_status status = ROUNDEL_OK;
    bool is_first = self->totals->ranks == NULL;
    json_error_t error = {0};

    if (!is_first && length >= sizeof stage_opening &&
        memcmp(object, stage_opening, sizeof stage_opening - 1) == 0)
        return ROUNDEL_OK;

    json_t *event = json_loadb(object, length, JSON_ALLOW_NUL, &error);
    if (event == NULL && json_error_code(&error) == json_error_out_of_memory)
        return fail_no_memory(self->fault);
    if (event == NULL)
        return refuse_corrupt(self, json_error_code(&error) == json_error_numeric_overflow
                                        ? "an event has an impossible number"
                                        : "an event is not valid JSON");
    if (is_first)
        status = read_heading(self, event);
    else
        read_event(self, event);
    json_decref(event);
    if (status == ROUNDEL_OK && self->invalid_key != NULL)
        return refuse_corrupt(self, "an event has an impossible");
    return status;
}

static roundel_status read_objects(trace_reader *self)
{
    const char *object;
    size_t length;
    scan_result result;

    while ((result = scanner_next(&self->scanner, &object, &length)) == SCAN_OBJECT) {
        roundel_status status = read_object(self, object, length);

        if (status != ROUNDEL_OK)
            return status;
    }
    if (result == SCAN_FAILED)
        return fail_errno(self->fault, "cannot read %s", self->path.string);
    if (result == SCAN_MALFORMED)
        return refuse_corrupt(self, "what stands there is no event");
    if (self->scanner.passed + self->scanner.end == 0)
        return fail(self->fault, ROUNDEL_ERROR_INVALID, "%s is empty", self->path.string);
    if (self->totals->ranks == NULL)
        return refuse_file(self);
    self->totals->is_cut_short = result == SCAN_CUT;
    tensors_sort(&self->totals->tensors);
    return ROUNDEL_OK;
}

roundel_status trace_read(const char *path, totals *out, roundel_fault *fault)
{
    trace_reader self = {.path = quote(path), .totals = out, .fault = fault};
    int file = open(path, O_RDONLY | O_CLOEXEC);

    if (file < 0)
        return fail_errno(fault, "cannot read %s", self.path.string);

    roundel_status status =
        scanner_init(&self.scanner, file) ? read_objects(&self) : fail_no_memory(fault);
    scanner_free(&self.scanner);
    descriptor_close(&file);
    return status;
}
