#include "gathered.h"

#include "kernels/reducer.h"
#include "macros.h"
#include "model/span.h"

enum {
    /* For the hosts' partial values. It holds some of the widest for each host. */
    PARTIAL_BYTES = 8 << 10
};

static void reduce_host(const reducer *reducer, const team *team, int host,
                        const char *const by_rank[], span at, form result, char *out)
{
    size_t offset = (size_t)at.start * reducer->forms[FORM_RAW].bytes;
    operand inputs[MAX_GATHERED_RANKS];

    for (int local = 0; local < team_host_size(team, host); local++)
        inputs[local] = (operand){by_rank[team_rank_at(team, host, local)] + offset, FORM_RAW};
    reducer_run(reducer, inputs, team_host_size(team, host), result,
                &(sinks){.cached = {out}, .count = 1}, (size_t)at.count);
}

void reduce_gathered(const kernel_set *kernels, const request *subject, const char *const by_rank[])
{
    const team *team = subject->team;
    char partials[PARTIAL_BYTES];
    operand hosts[MAX_GATHERED_RANKS];
    reducer reducer;

    reducer_init(&reducer, kernels, &subject->signature.params, team);

    size_t share = PARTIAL_BYTES / (size_t)team->host_count;
    int64_t most = (int64_t)(share / reducer.forms[FORM_PARTIAL].bytes);
    for (span at = {0}; at.start < subject->count; at.start += most) {
        char *out = (char *)subject->output + (size_t)at.start * reducer.forms[FORM_FINAL].bytes;

        at.count = MIN(most, subject->count - at.start);
        for (int host = 0; host < team->host_count; host++) {
            char *partial = partials + (size_t)host * share;

            reduce_host(&reducer, team, host, by_rank, at, FORM_PARTIAL, partial);
            hosts[host] = (operand){partial, FORM_PARTIAL};
        }
        reducer_run(&reducer, hosts, team->host_count, FORM_FINAL,
                    &(sinks){.cached = {out}, .count = 1}, (size_t)at.count);
    }
}
