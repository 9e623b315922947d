#include "cores.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "file.h"
#include "macros.h"
#include "text.h"

static int32_t quota_in_cores(const char *time, const char *period)
{
    long long allowed = strtoll(time, NULL, 10);
    long long each = strtoll(period, NULL, 10);

    return allowed > 0 && each > 0 ? (int32_t)MIN(DIVIDE_UP(allowed, each), INT32_MAX) : INT32_MAX;
}

int32_t cores_by_quota(void)
{
    static const char top[] = "/sys/fs/cgroup";
    char groups[PATH_MAX];
    char folder[PATH_MAX];
    char limit[64];
    char period[64];
    text out = TEXT_IN(folder);

    file_peek(top, "cpu/cpu.cfs_quota_us", limit, sizeof limit);
    file_peek(top, "cpu/cpu.cfs_period_us", period, sizeof period);
    int32_t quota = quota_in_cores(limit, period);

    file_peek("/proc/self", "cgroup", groups, sizeof groups);
    const char *unified = strstr(groups, "0::/");
    const char *group = unified != NULL ? unified + strlen("0::") : "";

    text_add(&out, "%s%.*s", top, (int)strcspn(group, "\n"), group);
    for (; strlen(folder) >= strlen(top); *strrchr(folder, '/') = '\0') {
        file_peek(folder, "cpu.max", limit, sizeof limit);
        int32_t here = quota_in_cores(limit, limit + strcspn(limit, " "));
        quota = MIN(quota, here);
    }
    return quota;
}
