#include "modules.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "macros.h"
#include "version.h"

#define unusable(fault, ...) fail(fault, ROUNDEL_ERROR_INVALID, __VA_ARGS__)

/* The first field that it needs and does not have, or NULL. */
static const char *missing_field(const roundel_transport *it)
{
    const roundel_device *device = it->device;
    bool has_tasks = it->run != NULL || device != NULL;

#define NEED(condition, owner, field)                                                              \
    if ((condition) && (owner)->field == NULL)                                                     \
    return #field

    NEED(true, it, name);
    NEED(true, it, probe);
    NEED(true, it, open);
    NEED(true, it, close);
    NEED(it->connect_rounds > 0, it, connect);
    NEED(device == NULL, it, window);
    NEED(device == NULL, it, write);
    NEED(device == NULL, it, read);
    NEED(!it->polls || has_tasks, it, arm);
    NEED(it->meet != NULL, it, share);
    NEED(it->meet != NULL, it, leave);
    NEED(it->run != NULL, it, forget);
    NEED(has_tasks, it, halt);
    if (device == NULL)
        return NULL;
    if (device->struct_size < SIZE_THROUGH(roundel_device, end_range))
        return "device->struct_size";
    NEED(true, device, check);
    NEED(true, device, fence);
    NEED(true, device, unfence);
    NEED(true, device, download);
    NEED(true, device, upload);
    NEED(device->begin_range != NULL, device, end_range);
    NEED(it->run != NULL, device, hold);
    NEED(it->run != NULL, device, finished);
    NEED(it->run != NULL, device, serves);
    NEED(it->run != NULL, device, invite);
#undef NEED
    return NULL;
}

static roundel_status adopt(const char *path, const roundel_transport *found,
                            roundel_transport *out, roundel_fault *fault)
{
    if (found == NULL)
        return unusable(fault, "%s is not a transport: it exports no roundel_module",
                        quote(path).string);
    if (found->abi != ROUNDEL_TRANSPORT_ABI)
        return unusable(fault,
                        "%s was built for transport ABI %d, but Roundel %s has ABI %d; upgrade "
                        "Roundel",
                        quote(path).string, found->abi, VERSION_TEXT, ROUNDEL_TRANSPORT_ABI);

    /* Fields that it was built without stay NULL. */
    *out = (roundel_transport){0};
    memcpy(out, found, MIN(found->struct_size, sizeof *out));

    const char *missing = found->struct_size == 0 ? "struct_size" : missing_field(out);
    if (missing != NULL)
        return unusable(fault, "%s does not set roundel_module's %s", quote(path).string, missing);
    if (out->mapping != NULL)
        return unusable(fault, "%s sets roundel_module's mapping, which a module cannot use",
                        quote(path).string);
    return ROUNDEL_OK;
}

/* It is never unloaded: the libraries behind it leave threads and exit handlers. */
static roundel_status load(const char *path, roundel_transport *out, roundel_fault *fault)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);

    if (library == NULL)
        return unusable(fault, "cannot load it: %s", quote(dlerror()).string);
    if (adopt(path, dlsym(library, "roundel_module"), out, fault) != ROUNDEL_OK)
        return fault->status;

    fault->message[0] = '\0';
    return out->probe(fault) == ROUNDEL_OK ? ROUNDEL_OK : (fault->status = ROUNDEL_ERROR_INVALID);
}

/* The folder of the file that this code is in, which after static linking is the program. */
static bool find_own_folder(char folder[PATH_MAX])
{
    struct link_map *object;
    Dl_info ignored;

    if (dladdr1(transport_names, &ignored, (void **)&object, RTLD_DL_LINKMAP) == 0 ||
        realpath(object->l_name[0] != '\0' ? object->l_name : "/proc/self/exe", folder) == NULL)
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

static bool holds_module(const char *base, const char *folder, const char *name,
                         char path[PATH_MAX])
{
    text out = text_in(path, PATH_MAX);

    text_add(&out, "%s%s/%s.so", base, folder, name);
    return access(path, F_OK) == 0;
}

roundel_status module_load(const options *options, const char *name, roundel_transport *out,
                           roundel_fault *fault)
{
    char own[PATH_MAX];
    char path[PATH_MAX];

    if (options->modules[0] != '\0') {
        if (holds_module(options->modules, "", name, path))
            return load(path, out, fault);
        return unusable(fault, "there is no %s (ROUNDEL_MODULES)", quote(path).string);
    }
    if ((find_own_folder(own) && (holds_module(own, "/roundel", name, path) ||
                                  holds_module(own, "/../lib/roundel", name, path) ||
                                  holds_module(own, "/../lib64/roundel", name, path))) ||
        holds_module("", INSTALLED_MODULES, name, path))
        return load(path, out, fault);
    return unusable(fault,
                    "there is no %s.so; install the library's development files and build Roundel "
                    "again, or set ROUNDEL_MODULES",
                    name);
}

roundel_status module_load_chosen(const options *options, roundel_transport *out,
                                  roundel_fault *fault)
{
    const option_transport *chosen = &options->transport;
    bool by_path = chosen->choice == TRANSPORT_BY_PATH;

    *out = (roundel_transport){0};
    if (chosen->choice < TRANSPORT_MPI)
        return ROUNDEL_OK;

    const char *name = by_path ? NULL : transport_names[chosen->choice];
    if ((by_path ? load(chosen->path, out, fault) : module_load(options, name, out, fault)) ==
        ROUNDEL_OK)
        return ROUNDEL_OK;
    *out = (roundel_transport){0};
    return unusable(fault, "ROUNDEL_TRANSPORT%s%s: %s", by_path ? "" : "=", by_path ? "" : name,
                    fault->message);
}
