/* Horovod's and Gloo's variables, which stand in for options that are not set. */
#ifndef SUPPORT_ALIASES_H
#define SUPPORT_ALIASES_H

typedef struct setting {
    const char *variable;
    /* In the option's own words, or NULL if nothing stands in for it. */
    const char *value;
} setting;

setting alias_for(const char *option);

/* The option's own variable, or else what stands in for it. */
setting setting_for(const char *option);

#endif
