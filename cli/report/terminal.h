/* The report on one screen, however many ranks there are. */
#ifndef REPORT_TERMINAL_H
#define REPORT_TERMINAL_H

#include "summary.h"

void terminal_print(const summary *summary);

#endif
