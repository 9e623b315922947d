/* Whether the device's transport can run each team's collectives. A rank knows its device only once
 * it has submitted a tensor, so a team's members compare theirs at its first such batch, and all
 * conclude the same. */
#ifndef BACKEND_DEVICE_TEAMS_H
#define BACKEND_DEVICE_TEAMS_H

#include "array.h"
#include "device.h"

/* What a member tells the others. It is all zeros from a rank that has no device yet. */
typedef struct device_report {
    roundel_card card;
    int32_t rank;
    uint16_t has_device;
    uint16_t has_collectives;
} device_report;

typedef struct device_team {
    scope_id scope;
    /* Why the transport cannot serve them. Its status is ROUNDEL_OK if it can. */
    roundel_fault unsupported;
    roundel_card invitation;
    /* The transport has been given one of its tasks, and so has connected the members. */
    bool has_run;
} device_team;

/* All zeros is empty. A pointer to a team lasts until the next change. */
typedef ARRAY(device_team) device_teams;

/* `own` may be NULL. */
device_report device_report_of(const device *own, int rank);
bool device_reports_are_complete(const device_report *all, int count);

/* NULL if the team has not compared its devices. */
device_team *device_teams_find(const device_teams *self, scope_id scope);

/* It sorts the reports, which are complete. NULL if memory ran out. */
device_team *device_teams_add(device_teams *self, scope_id scope, device_report *all, int count,
                              const topology *topology);
void device_teams_remove(device_teams *self, device_team *team);

#endif
