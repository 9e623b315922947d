/* With H hosts, a server that takes the share x of a batch moves H x each way. A host sends all of
 * the batch once, and the share y that the hosts keep (H - 2) / H times more. The time is least
 * when all those links finish together, unless the servers can take everything. */
#include "shares.h"

#include "macros.h"

double shares_divide(const double *rates, int servers, int hosts, server_share *out)
{
    double extra = (double)MAX(hosts - 2, 0) / hosts;
    double all_rates = 0;

    for (int i = 0; i < servers; i++)
        all_rates += rates[i];

    double time = (1 + extra) / (1 + extra * all_rates / hosts);
    double served = MIN(time * all_rates / hosts, 1);
    int32_t total = (int32_t)(served * SHARE_PARTS);
    int32_t from = 0;
    double so_far = 0;

    for (int i = 0; i < servers; i++) {
        so_far += rates[i];
        out[i] = (server_share){from, total > 0 ? (int32_t)(so_far / all_rates * total) : 0, total};
        from = out[i].to;
    }
    return served * extra;
}
