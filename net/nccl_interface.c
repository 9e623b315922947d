#include "nccl_interface.h"

#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "file.h"
#include "interfaces.h"
#include "text.h"

#define ASSIGNMENT NCCL_INTERFACE_VARIABLE "="

enum {
    /* Far more than all of NCCL's variables take. */
    LARGEST_FILE = 1 << 20
};

static bool file_gives_it(const char *path)
{
    file_content lines = {0};
    bool found = file_load(path, LARGEST_FILE, &lines) &&
                 (strncmp(lines.items, ASSIGNMENT, strlen(ASSIGNMENT)) == 0 ||
                  strstr(lines.items, "\n" ASSIGNMENT) != NULL);

    free(lines.items);
    return found;
}

/* NCCL goes by the user database, and not by HOME. */
static bool users_file_gives_it(void)
{
    const char *chosen = getenv("NCCL_CONF_FILE");
    struct passwd user;
    struct passwd *found = NULL;
    char strings[4096];
    char path[PATH_MAX];
    text out = TEXT_IN(path);

    if (chosen != NULL && chosen[0] != '\0')
        return file_gives_it(chosen);
    if (getpwuid_r(getuid(), &user, strings, sizeof strings, &found) != 0 || found == NULL)
        return false;
    text_add(&out, "%s/.nccl.conf", user.pw_dir);
    return file_gives_it(path);
}

bool nccl_interface_is_given(void)
{
    return getenv(NCCL_INTERFACE_VARIABLE) != NULL || users_file_gives_it() ||
           file_gives_it("/etc/nccl.conf");
}

/* Without the sign, eth1 would stand for eth10 too. To NCCL a colon starts a port, so a label such
 * as eth0:1 can only be given as its device. */
static void spell(const char *name, nccl_interface *out)
{
    text value = TEXT_IN(out->string);

    text_add(&value, "=%.*s", (int)strcspn(name, ":"), name);
}

roundel_status nccl_interface_for(const char *wanted, nccl_interface *out, roundel_fault *fault)
{
    endpoint chosen = endpoint_local("");
    interface_list own;
    roundel_status status = interfaces_list(&own, fault);

    *out = (nccl_interface){""};
    if (status == ROUNDEL_OK)
        status = interfaces_choose(&own, wanted, AF_INET, &chosen, fault);
    for (size_t i = 0; status == ROUNDEL_OK && i < own.count; i++) {
        if (endpoint_same_host(&own.items[i].address, &chosen))
            spell(own.items[i].name, out);
    }
    free(own.items);
    return status;
}
