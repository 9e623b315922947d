/* Which rank has each row of a sharded table, and what a lookup asks of it. See plugin.h. */
#ifndef API_TABLES_H
#define API_TABLES_H

#include <roundel/plugin.h>

roundel_status table_route_ids(const roundel_table *table, const int64_t *ids, int64_t count,
                               int64_t *requests, int64_t *splits, int64_t *positions);
roundel_status table_merge_requests(const roundel_table *table, const int64_t *requests,
                                    int64_t count, int64_t *rows, int64_t *row_count,
                                    int64_t *positions);
roundel_status table_list_ids(const roundel_table *table, int member, int64_t first_row,
                              int64_t count, int64_t *ids);

#endif
