/* Names the causes of a slow step, and bounds what removing each could gain. */
#ifndef REPORT_VERDICTS_H
#define REPORT_VERDICTS_H

#include "profile.h"

enum {
    /* The causes are input, a slow rank, time outside steps, jitter, an embedding, and other
     * communication. */
    MAX_VERDICTS = 6
};

/* Its text is fit for a terminal. */
typedef struct verdict {
    const char *title;
    char advice[1024];
    /* The gain is in microseconds. Its sentence is empty if there is nothing to remove. */
    double gain;
    char gain_text[128];
} verdict;

typedef struct verdicts {
    verdict items[MAX_VERDICTS];
    int count;
    bool has_problem;
} verdicts;

/* Finds at least one, with the largest gain first. The profile must have a rank. */
void verdicts_find(const profile *profile, verdicts *out);

#endif
