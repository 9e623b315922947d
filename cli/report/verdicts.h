/* Names the causes of a slow step, and bounds what removing each could gain. */
#ifndef REPORT_VERDICTS_H
#define REPORT_VERDICTS_H

#include "profile.h"

enum {
    /* Input, a slow rank, turns, a table, and the rest of the communication. */
    MOST_VERDICTS = 5
};

/* Its text is fit for a terminal. */
typedef struct verdict {
    const char *title;
    char advice[768];
    /* In microseconds, and as a sentence, which is empty if there is nothing to remove. */
    double gain;
    char gain_words[128];
} verdict;

typedef struct verdicts {
    verdict items[MOST_VERDICTS];
    int count;
    bool has_alarm;
} verdicts;

/* At least one, with the largest gain first. The profile has to have a rank. */
void verdicts_reach(const profile *profile, verdicts *out);

#endif
