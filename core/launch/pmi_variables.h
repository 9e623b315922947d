/* What PMI_FD stands for. */
#ifndef LAUNCH_PMI_VARIABLES_H
#define LAUNCH_PMI_VARIABLES_H

#include <sys/types.h>

#include "variables.h"

/* Its number, or -1 unless that is a socket which this process can have inherited. */
int launch_pmi_descriptor(void);

/* The process that made that socket, or 0 if there is none or it is in another PID namespace. */
pid_t launch_pmi_server(void);

#endif
