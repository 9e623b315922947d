/* The report as one page that has no script and loads nothing. */
#ifndef REPORT_PAGE_H
#define REPORT_PAGE_H

#include "fault.h"
#include "summary.h"

roundel_status page_write(const summary *summary, const char *path, roundel_fault *fault);

#endif
