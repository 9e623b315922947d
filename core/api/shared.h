/* The one group that the plugins of a process share. */
#ifndef API_SHARED_H
#define API_SHARED_H

#include <roundel/plugin.h>

/* As their namesakes in the plugins' table. */
roundel_status shared_init(const roundel_config *config);
roundel_status shared_shutdown(void);
roundel_status shared_place(int process_set, roundel_place *out);
roundel_status shared_add_process_set(const int *ranks, int count, int *id);
roundel_status shared_remove_process_set(int id);
roundel_status shared_commit(int leaving);
roundel_status shared_recover(void);

/* A reference that outlasts a shutdown on another thread, for group_release(). NULL if none runs.
 */
roundel_group *shared_borrow(void);
roundel_status report_not_started(void);

#endif
