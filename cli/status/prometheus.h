/* The jobs' status in Prometheus's text exposition format, as docs/guide/monitoring.md describes.
 */
#ifndef CLI_STATUS_PROMETHEUS_H
#define CLI_STATUS_PROMETHEUS_H

#include <jansson.h>

/* `jobs` are those of status_query_jobs(). It removes the ones that it leaves out. */
void prometheus_print(json_t *jobs);

#endif
