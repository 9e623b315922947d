/* Parses hosts as people write them for Horovod, Open MPI, MPICH and PBS. Each function adds to the
 * list, and leaves repeated hosts in it for hosts_place_ranks() to merge. */
#ifndef CLI_RUN_HOSTFILE_H
#define CLI_RUN_HOSTFILE_H

#include "file.h"
#include "hosts.h"

/* Parses the value of a flag such as -H. */
roundel_status hostfile_parse_list(host_list *list, const char *flag, const char *typed,
                                   roundel_fault *fault);

/* Fails unless the file is UTF-8 text that names a host. */
roundel_status hostfile_read(host_list *list, const char *path, roundel_fault *fault);

/* Parses a discovery script's output, which must end in a zero and is overwritten. It may name no
 * host. One that it names without slots gets `default_slots`. */
roundel_status hostfile_parse_output(host_list *list, file_content *content, int default_slots,
                                     roundel_fault *fault);

#endif
