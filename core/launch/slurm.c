/* Slurm gives a step neither an address nor a port. Its first task runs on its first node, and all
 * tasks can work out the same few ports from its number. */
#include <string.h>

#include "launchers.h"
#include "macros.h"
#include "text.h"

enum {
    /* Rank 0 takes the first that is free, and the others try them all. */
    PORTS_FOR_A_STEP = 8
};

/* Below those that Linux hands out by itself. */
static const port_range usual_ports = {20000, 29999};

/* The numbers from here up are those of a batch script, an interactive shell and the like. */
static const int64_t first_special_step = 0xfffffff0;

bool slurm_is_single(void)
{
    const char *step = launch_variable("SLURM_STEP_ID");
    int64_t number;

    return step == NULL || !parse_integer(step, 0, first_special_step - 1, &number);
}

/* The first name in a list such as "rack[1-2]-gpu[07,11-14],spare". */
static void add_first_node(text *out, const char *list)
{
    while (*list != '\0' && *list != ',') {
        bool is_range = *list == '[';
        size_t length = strcspn(list + is_range, is_range ? "-,]" : "[,");

        text_add(out, "%.*s", (int)length, list + is_range);
        list += is_range ? strcspn(list, "]") : length;
        list += *list == ']';
    }
}

void slurm_suggest(launch *self, port_range allowed)
{
    const char *nodes = launch_variable("SLURM_STEP_NODELIST");
    const char *layout = launch_variable("SLURM_DISTRIBUTION");
    port_range ports = allowed.first != 0 ? allowed : usual_ports;
    int blocks = MAX((ports.last - ports.first + 1) / PORTS_FOR_A_STEP, 1);
    int first = ports.first + (int)(self->job_tag % (uint64_t)blocks) * PORTS_FOR_A_STEP;
    text address = TEXT_IN(self->address);

    /* Nothing tells where the first task of an arbitrary layout is. */
    if (nodes == NULL || self->job_tag == 0 ||
        (layout != NULL && parse_is_word(layout, "arbitrary")))
        return;
    add_first_node(&address, nodes);
    self->ports = (port_range){first, MIN(first + PORTS_FOR_A_STEP - 1, ports.last)};
    self->source = "SLURM_STEP_NODELIST";
}
