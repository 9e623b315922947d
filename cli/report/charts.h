/* The page's charts. A part of a step has the class "part" and its number, for its colour. */
#ifndef REPORT_CHARTS_H
#define REPORT_CHARTS_H

#include "html.h"
#include "profile.h"

void chart_ranks(html *out, const profile *profile);

/* The profile must have steps. */
void chart_history(html *out, const profile *profile);

void chart_tensors(html *out, const totals *totals);

#endif
