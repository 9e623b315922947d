/* All that the terminal and the page both say. Its text is fit for a terminal. */
#ifndef REPORT_SUMMARY_H
#define REPORT_SUMMARY_H

#include "verdicts.h"

enum {
    FACT_COUNT = 3,
    MAX_CAVEATS = 7
};

typedef struct fact {
    const char *label;
    char value[sizeof(rank_title)];
    char detail[160];
} fact;

typedef struct summary {
    const profile *profile;
    char heading[192];
    fact facts[FACT_COUNT];
    char caveats[MAX_CAVEATS][256];
    int caveat_count;
    verdicts verdicts;
} summary;

/* The profile must outlive the summary, and must have a rank. */
void summarize(const profile *profile, summary *out);

#endif
