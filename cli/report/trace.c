#include "trace.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include <roundel/roundel.h>

#include "hash.h"
#include "macros.h"
#include "scanner.h"
#include "text.h"

enum {
    FORMAT_VERSION = 2,
    ORDERED_TRACK = 5
};

/* The largest is thirty years in microseconds, or a petabyte. The recorder writes nothing finer
 * than the smallest. */
static const double largest_number = 1e15;
static const double smallest_number = 1e-3;

/* Most of a trace is these. In another spelling they are parsed, and then ignored. */
static const char stage_opening[] = "{\"cat\":\"stage\"";

static const char *const categories[] = {
    [SLICE_STEP] = "step",           [SLICE_INPUT] = "input", [SLICE_BLOCKED] = "blocked",
    [SLICE_OPERATION] = "operation", [SLICE_BATCH] = "batch", [SLICE_SPAN] = "span",
    [SLICE_LOSS] = "loss",           [SLICE_BURST] = "burst",
};

typedef struct trace_reader {
    quoted path;
    scanner scanner;
    trace *trace;
    /* Another tool may have put the heading last, so this is checked at the end. */
    int highest_rank;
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
    return (int)number_within(self, event, "pid", 1, ROUNDEL_MAX_RANKS) - 1;
}

static roundel_status refuse_file(const trace_reader *self)
{
    return fail(self->fault, ROUNDEL_ERROR_INVALID,
                "%s is not a Roundel trace; ROUNDEL_TIMELINE=FILE records one", self->path.string);
}

static roundel_status refuse_corrupt(const trace_reader *self, const char *what)
{
    if (self->trace->rank_count == 0)
        return refuse_file(self);
    return fail(self->fault, ROUNDEL_ERROR_INVALID, "%s is damaged near byte %" PRIu64 ": %s%s%s",
                self->path.string, self->scanner.passed + self->scanner.at, what,
                self->invalid_key != NULL ? " " : "",
                self->invalid_key != NULL ? self->invalid_key : "");
}

static roundel_status read_heading(trace_reader *self, const json_t *event)
{
    const json_t *details = json_object_get(event, "args");

    if (self->trace->rank_count > 0)
        return refuse_corrupt(self, "a second trace begins there");

    double version = number_within(self, details, "version", 1, largest_number);
    if (version > FORMAT_VERSION)
        return fail(
            self->fault, ROUNDEL_ERROR_INVALID,
            "%s has version %g of the trace format, and this Roundel reads up to version %d; "
            "use a newer one",
            self->path.string, version, FORMAT_VERSION);

    int ranks = (int)number_within(self, details, "ranks", 1, ROUNDEL_MAX_RANKS);
    self->trace->rank_count = ranks;
    self->trace->host_count = (int)number_within(self, details, "hosts", 1, ranks);
    return ROUNDEL_OK;
}

static roundel_status keep(trace_reader *self, const json_t *event, slice *found)
{
    found->rank = rank_of(self, event);
    self->highest_rank = MAX(self->highest_rank, found->rank);
    return sorter_add(self->trace->slices, found, self->fault);
}

/* The label is "rank 3 (node7)". Any other is of a process that another tool has merged in. */
static roundel_status read_host(trace_reader *self, const json_t *event)
{
    const char *label = string_in(json_object_get(event, "args"), "name");
    const char *opening = strchr(label, '(');
    const char *closing = strrchr(label, ')');
    slice found = {.kind = SLICE_HOST};

    if (strstr(label, "rank ") != label || opening == NULL || closing == NULL || closing < opening)
        return ROUNDEL_OK;
    found.name = shorten_name(opening + 1, (size_t)(closing - opening - 1));
    return keep(self, event, &found);
}

static void read_operation(trace_reader *self, const json_t *event, slice *out)
{
    const json_t *details = json_object_get(event, "args");
    const char *name = string_in(event, "name");

    out->name = shorten_name(name, strlen(name));
    out->name_hash = hash_bytes(0, name, strlen(name));
    out->operation.id = (uint32_t)number_within(self, details, "id", 0, MAX_TENSOR_ID);
    out->operation.rows = number_in(self, details, "rows");
    out->operation.zero_rows_percent = number_within(self, details, "zero_rows_percent", 0, 100);
    out->operation.knows_zero_rows = json_object_get(details, "zero_rows_percent") != NULL;
    out->operation.came_last = json_is_true(json_object_get(details, "came_last"));
    out->operation.has_failed = json_is_true(json_object_get(details, "failed"));
}

/* It gives a slice for each range, of which the first has all the bytes, and an empty one at its
 * last submit, since the other ranks may have waited until then. */
static roundel_status read_burst(trace_reader *self, const json_t *event, slice *part)
{
    const json_t *details = json_object_get(event, "args");
    const json_t *ranges = json_object_get(details, "ids");
    double submitting = MIN(number_in(self, details, "submitting_us"), part->length);

    part->burst.came_last = json_is_true(json_object_get(details, "came_last"));
    for (size_t i = 0; i < MAX(json_array_size(ranges), 1); i++) {
        double first = json_number_value(json_array_get(json_array_get(ranges, i), 0));
        double last = json_number_value(json_array_get(json_array_get(ranges, i), 1));

        if (first < 1 || last < first || last > MAX_TENSOR_ID) {
            self->invalid_key = "ids";
            return ROUNDEL_OK;
        }
        part->burst.first_id = (uint32_t)first;
        part->burst.count = (uint32_t)last - part->burst.first_id + 1;
        if (keep(self, event, part) != ROUNDEL_OK)
            return self->fault->status;
        part->bytes = 0;
    }
    part->burst.count = 0;
    part->start += submitting;
    part->length -= submitting;
    return keep(self, event, part);
}

static roundel_status read_slice(trace_reader *self, const json_t *event, slice_kind kind)
{
    const json_t *details = json_object_get(event, "args");
    slice found = {.kind = (uint8_t)kind};

    found.start = number_in(self, event, "ts");
    found.length = number_in(self, event, "dur");
    found.bytes = number_in(self, details, "bytes");
    if (kind == SLICE_BURST)
        return read_burst(self, event, &found);
    if (kind == SLICE_OPERATION) {
        read_operation(self, event, &found);
    } else if (kind == SLICE_BATCH) {
        found.batch.tensors = number_in(self, details, "tensors");
        found.batch.sent_bytes = number_in(self, details, "sent_bytes");
        found.batch.network_bytes = number_in(self, details, "network_bytes");
        found.is_ordered = number_in(self, event, "tid") == ORDERED_TRACK;
    } else if (kind == SLICE_BLOCKED) {
        found.blocked.transfer = number_in(self, details, "transfer_us");
    } else if (kind == SLICE_INPUT) {
        found.is_inferred = strcmp(string_in(event, "name"), "inferred input") == 0;
    }
    return keep(self, event, &found);
}

static roundel_status read_event(trace_reader *self, const json_t *event)
{
    const char *category = string_in(event, "cat");
    const char *name = string_in(event, "name");

    for (size_t kind = 0; kind < COUNT_OF(categories); kind++) {
        if (strcmp(category, categories[kind]) == 0)
            return read_slice(self, event, (slice_kind)kind);
    }
    if (strcmp(name, "roundel_timeline") == 0)
        return read_heading(self, event);
    return strcmp(name, "process_name") == 0 ? read_host(self, event) : ROUNDEL_OK;
}

static roundel_status read_object(trace_reader *self, const char *object, size_t length)
{
    json_error_t error = {0};

    if (length >= sizeof stage_opening &&
        memcmp(object, stage_opening, sizeof stage_opening - 1) == 0)
        return ROUNDEL_OK;

    json_t *event = json_loadb(object, length, JSON_ALLOW_NUL, &error);
    if (event == NULL && json_error_code(&error) == json_error_out_of_memory)
        return fail_no_memory(self->fault);
    if (event == NULL)
        return refuse_corrupt(self, json_error_code(&error) == json_error_numeric_overflow
                                        ? "an event has an impossible number"
                                        : "an event is not valid JSON");

    roundel_status status = read_event(self, event);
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
    if (result == SCAN_BAD_GZIP)
        return fail(self->fault, ROUNDEL_ERROR_INVALID, "%s is damaged: it cannot be gunzipped",
                    self->path.string);
    if (result == SCAN_MALFORMED)
        return refuse_corrupt(self, "what stands there is no event");
    if (self->scanner.passed + self->scanner.end == 0)
        return fail(self->fault, ROUNDEL_ERROR_INVALID, "%s is empty", self->path.string);
    if (self->trace->rank_count == 0)
        return refuse_file(self);
    if (self->highest_rank >= self->trace->rank_count)
        return fail(self->fault, ROUNDEL_ERROR_INVALID,
                    "%s is damaged: an event has the impossible pid %d", self->path.string,
                    self->highest_rank + 1);
    self->trace->is_cut_short = result == SCAN_CUT;
    return ROUNDEL_OK;
}

roundel_status trace_read(const char *path, trace *out, roundel_fault *fault)
{
    trace_reader self = {.path = quote(path), .trace = out, .fault = fault};

    out->slices = sorter_create();
    if (out->slices == NULL)
        return fail_no_memory(fault);

    roundel_status status = scanner_open(&self.scanner, path)
                                ? read_objects(&self)
                                : fail_errno(fault, "cannot read %s", self.path.string);
    scanner_close(&self.scanner);
    return status;
}

void trace_free(trace *self)
{
    sorter_free(self->slices);
}
