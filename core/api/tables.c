/* Each block of `members` consecutive ids gives one row to every member, so the frequent ids at the
 * front of a vocabulary are spread evenly. A block is rotated by a hash of its number, or ids that
 * come at a stride would all have one owner. */
#include "tables.h"

#include <inttypes.h>
#include <stdlib.h>

#include "error.h"
#include "hash.h"
#include "structs.h"

enum {
    /* In place of its requests, a rank with a bad id sends everyone this, and then the id. */
    BAD_ID_FOLLOWS = -1
};

static uint64_t scatter(int64_t number)
{
    return hash_word(hash_word(0, (uint64_t)number), 1);
}

static int rotation_of(const roundel_table *table, int64_t block)
{
    return (int)(scatter(block) % (uint64_t)table->members);
}

static int owner_of(const roundel_table *table, int64_t id)
{
    return (int)(id % table->members + rotation_of(table, id / table->members)) % table->members;
}

static roundel_status adopt_table(roundel_table *out, const roundel_table *given, int64_t count,
                                  bool has_arrays)
{
    roundel_fault fault;

    if (given == NULL || count < 0 || !has_arrays)
        return refuse("a table's argument is NULL, or its count is negative");
    if (adopt_struct(out, sizeof *out, sizeof *out, given, "roundel_table", &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    if (out->name == NULL || out->rows < 1 || out->members < 1 || out->members > ROUNDEL_MAX_RANKS)
        return refuse("a table needs a name, rows, and 1 to %d members", ROUNDEL_MAX_RANKS);
    return ROUNDEL_OK;
}

static roundel_status report_no_memory(void)
{
    roundel_fault fault;

    (void)fail_no_memory(&fault);
    return report_fault(&fault);
}

/* Lists the values in the order in which they first come, and where in that list each one is. It
 * returns the list's length, or -1 if memory ran out. */
static int64_t find_distinct(const int64_t *values, int64_t count, int64_t *distinct,
                             int64_t *positions)
{
    size_t mask = 1;
    int64_t found = 0;

    while (mask / 2 < (size_t)count)
        mask = 2 * mask + 1;

    /* Each is a position plus one. */
    int64_t *slots = calloc(mask + 1, sizeof *slots);
    if (slots == NULL)
        return -1;
    for (int64_t i = 0; i < count; i++) {
        size_t at = scatter(values[i]) & mask;

        while (slots[at] != 0 && distinct[slots[at] - 1] != values[i])
            at = (at + 1) & mask;
        if (slots[at] == 0) {
            distinct[found++] = values[i];
            slots[at] = found;
        }
        positions[i] = slots[at] - 1;
    }
    free(slots);
    return found;
}

/* A counting sort. It replaces each id with its place among the requests. */
static void group_by_owner(const roundel_table *table, int64_t *ids, int64_t count,
                           int64_t *requests, int64_t *splits)
{
    int64_t *next = splits;

    memset(splits, 0, (size_t)table->members * sizeof *splits);
    for (int64_t i = 0; i < count; i++)
        splits[owner_of(table, ids[i])]++;
    for (int64_t member = 0, start = 0; member < table->members; member++) {
        start += splits[member];
        next[member] = start - splits[member];
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t place = next[owner_of(table, ids[i])]++;

        requests[place] = ids[i] / table->members;
        ids[i] = place;
    }
    for (int member = table->members - 1; member > 0; member--)
        splits[member] = next[member] - next[member - 1];
}

static void announce_bad_id(const roundel_table *table, int64_t id, int64_t *requests,
                            int64_t *splits)
{
    for (int member = 0; member < table->members; member++) {
        *requests++ = BAD_ID_FOLLOWS;
        *requests++ = id;
        splits[member] = 2;
    }
}

roundel_status table_route_ids(const roundel_table *given, const int64_t *ids, int64_t count,
                               int64_t *requests, int64_t *splits, int64_t *positions)
{
    roundel_table table;
    bool has_arrays = requests && splits && (count == 0 || (ids && positions));
    roundel_status status = adopt_table(&table, given, count, has_arrays);

    if (status != ROUNDEL_OK)
        return status;
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] < 0 || ids[i] >= table.rows) {
            announce_bad_id(&table, ids[i], requests, splits);
            memset(positions, 0, (size_t)count * sizeof *positions);
            return ROUNDEL_OK;
        }
    }

    int64_t *distinct = malloc((size_t)(count + 1) * sizeof *distinct);
    int64_t found = distinct != NULL ? find_distinct(ids, count, distinct, positions) : -1;
    if (found >= 0) {
        group_by_owner(&table, distinct, found, requests, splits);
        for (int64_t i = 0; i < count; i++)
            positions[i] = distinct[positions[i]];
    }
    free(distinct);
    return found >= 0 ? ROUNDEL_OK : report_no_memory();
}

roundel_status table_merge_requests(const roundel_table *given, const int64_t *requests,
                                    int64_t count, int64_t *rows, int64_t *row_count,
                                    int64_t *positions)
{
    roundel_table table;
    bool has_arrays = row_count && (count == 0 || (requests && rows && positions));
    roundel_status status = adopt_table(&table, given, count, has_arrays);

    if (status != ROUNDEL_OK)
        return status;
    for (int64_t i = 0; i < count; i++) {
        if (requests[i] == BAD_ID_FOLLOWS && i + 1 < count)
            return refuse("%s was given the id %" PRId64 ", but its ids are 0 to %" PRId64,
                          table.name, requests[i + 1], table.rows - 1);
        if (requests[i] < 0 || requests[i] > (table.rows - 1) / table.members)
            return refuse("%s has more rows on another rank than on this one", table.name);
    }
    *row_count = find_distinct(requests, count, rows, positions);
    return *row_count >= 0 ? ROUNDEL_OK : report_no_memory();
}

roundel_status table_list_ids(const roundel_table *given, int member, int64_t first_row,
                              int64_t count, int64_t *ids)
{
    roundel_table table;
    roundel_status status = adopt_table(&table, given, count, count == 0 || ids != NULL);

    if (status != ROUNDEL_OK)
        return status;
    if (member < 0 || member >= table.members || first_row < 0 ||
        count > (table.rows - 1) / table.members + 1 - first_row)
        return refuse("%s has no such member or rows", table.name);
    for (int64_t row = first_row; row < first_row + count; row++)
        *ids++ = row * table.members +
                 (member + table.members - rotation_of(&table, row)) % table.members;
    return ROUNDEL_OK;
}
