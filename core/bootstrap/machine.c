#include "machine.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cores.h"
#include "file.h"
#include "hash.h"
#include "macros.h"
#include "parse.h"

enum {
    /* The capabilities below this are for managing the GPUs, and the rest give access to a part. */
    FIRST_MIG_CAPABILITY = 3
};

/* A sandbox that hides /proc hides it from all its ranks. Any other failure is this rank's alone,
 * which would then pass for a host of its own, and that changes the order of sums. */
static bool is_hidden(int code)
{
    return code == ENOENT || code == ENOTDIR || code == EACCES || code == EPERM;
}

/* Adds the files that are named by the prefix and a number from `first` up, in any order. */
static roundel_status add_gpus(machine *self, const char *path, const char *prefix, int first,
                               roundel_fault *fault)
{
    DIR *folder = opendir(path);
    int64_t number;

    if (folder == NULL)
        return is_hidden(errno) ? ROUNDEL_OK : fail_errno(fault, "cannot list %s", path);
    for (const struct dirent *file; (file = readdir(folder)) != NULL;) {
        if (strncmp(file->d_name, prefix, strlen(prefix)) == 0 &&
            parse_integer(file->d_name + strlen(prefix), first, INT32_MAX, &number))
            self->gpus += hash_bytes(0, file->d_name, strlen(file->d_name));
    }
    closedir(folder);
    return ROUNDEL_OK;
}

/* A container has files for only the GPUs that it was given. Asking the driver would start it. */
static roundel_status describe_gpus(machine *self, roundel_fault *fault)
{
    struct stat folder;

    if (stat("/dev", &folder) != 0)
        return is_hidden(errno) ? ROUNDEL_OK : fail_errno(fault, "cannot examine /dev");
    self->device_folder = folder.st_dev;
    if (add_gpus(self, "/dev", "nvidia", 0, fault) != ROUNDEL_OK)
        return fault->status;
    return add_gpus(self, "/dev/nvidia-caps", "nvidia-cap", FIRST_MIG_CAPABILITY, fault);
}

roundel_status machine_describe(machine *self, roundel_fault *fault)
{
    char boot[64];
    struct stat network;
    cpu_set_t allowed;

    memset(self, 0, sizeof *self);
    (void)gethostname(self->name.string, sizeof self->name.string - 1);

    if (!file_peek("/proc/sys/kernel/random", "boot_id", boot, sizeof boot) && !is_hidden(errno))
        return fail_errno(fault, "cannot read /proc/sys/kernel/random/boot_id");

    const char *identity = boot[0] != '\0' ? boot : self->name.string;
    self->kernel = hash_bytes(0, identity, strlen(identity));
    if (stat("/proc/thread-self/ns/net", &network) == 0)
        self->network = network.st_ino;
    else if (!is_hidden(errno))
        return fail_errno(fault, "cannot examine /proc/thread-self/ns/net");

    self->quota = cores_by_quota();
    self->cores = (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        self->affinity = hash_bytes(0, &allowed, sizeof allowed);
        self->cores = CPU_COUNT(&allowed);
    }
    return describe_gpus(self, fault);
}

int machine_cores_per_rank(const machine *machines, int size, int rank)
{
    const machine *own = &machines[rank];
    int on_kernel = 0;
    int on_cores = 0;

    /* A launcher that binds ranks gives them either the same cores or different ones. */
    for (const machine *each = machines; each < machines + size; each++) {
        on_kernel += each->kernel == own->kernel;
        on_cores += each->kernel == own->kernel && each->affinity == own->affinity;
    }
    return MIN(own->cores / MAX(on_cores, 1), own->quota / MAX(on_kernel, 1));
}

core_supply machine_core_supply(const machine *machines, int size, int rank)
{
    int cores = machine_cores_per_rank(machines, size, rank);

    if (cores == 0)
        return CORES_OVERSUBSCRIBED;
    return cores == 1 ? CORES_ONE_EACH : CORES_TO_SPARE;
}

bool machines_are_one_host(const machine *a, const machine *b)
{
    return a->kernel == b->kernel && a->network == b->network;
}

static void copy_printable(host_name *to, const host_name *from)
{
    for (size_t i = 0; i + 1 < sizeof to->string && from->string[i] != '\0'; i++)
        to->string[i] =
            (char)(from->string[i] >= ' ' && from->string[i] <= '~' ? from->string[i] : '?');
}

bool machines_to_topology(const machine *machines, int ranks, int servers, topology *out)
{
    size_t members = (size_t)ranks + (size_t)servers;
    int hosts = 0;

    *out = (topology){
        .size = ranks,
        .hosts = calloc(members, sizeof(int)),
        .host_names = calloc(members, sizeof(host_name)),
        .servers = servers,
    };
    if (out->hosts == NULL || out->host_names == NULL)
        return false;

    for (int member = 0; member < ranks + servers; member++) {
        int earlier = member < ranks ? member - 1 : -1;

        while (earlier >= 0 && !machines_are_one_host(&machines[earlier], &machines[member]))
            earlier--;
        out->hosts[member] = earlier >= 0 ? out->hosts[earlier] : hosts++;
        if (earlier < 0)
            copy_printable(&out->host_names[out->hosts[member]], &machines[member].name);
    }
    out->host_count = hosts - servers;
    return true;
}
