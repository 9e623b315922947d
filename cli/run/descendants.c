#include "descendants.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "parse.h"

typedef struct process {
    pid_t id;
    pid_t parent;
    pid_t session;
    bool is_zombie;
    bool is_stopped;
} process;

typedef ARRAY(process) process_list;

/* In a PID namespace that has not mounted its own /proc, the numbers there mean other processes. */
static bool proc_is_ours(void)
{
    char link[32] = "";
    int64_t id;

    return readlink("/proc/self", link, sizeof link - 1) > 0 &&
           parse_integer(link, 1, INT_MAX, &id) && id == getpid();
}

/* The line reads "id (name) state parent group session ...", and the name may hold anything. */
static bool parse_stat(char *line, process *out)
{
    char *name_end = strrchr(line, ')');
    char *fields[4];
    char *rest = NULL;
    int64_t parent;
    int64_t session;

    if (!name_end)
        return false;
    for (int i = 0; i < 4; i++) {
        fields[i] = strtok_r(i == 0 ? name_end + 1 : NULL, " ", &rest);
        if (!fields[i])
            return false;
    }
    if (!parse_integer(fields[1], 0, INT_MAX, &parent) ||
        !parse_integer(fields[3], 0, INT_MAX, &session))
        return false;
    out->is_zombie = fields[0][0] == 'Z';
    out->is_stopped = fields[0][0] == 'T';
    out->parent = (pid_t)parent;
    out->session = (pid_t)session;
    return true;
}

/* Returns false for an entry that is not a process, or one that has just gone. */
static bool read_process(const char *entry, process *out)
{
    char path[32];
    char line[256] = "";
    int64_t id;

    if (!parse_integer(entry, 1, INT_MAX, &id))
        return false;
    out->id = (pid_t)id;
    snprintf(path, sizeof path, "/proc/%d/stat", out->id);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, line, sizeof line - 1);
    close(fd);
    return length > 0 && parse_stat(line, out);
}

static bool list_processes(process_list *list)
{
    DIR *folder = proc_is_ours() ? opendir("/proc") : NULL;
    bool is_complete = true;

    if (!folder)
        return false;
    for (struct dirent *entry; is_complete && (entry = readdir(folder));) {
        process item;

        if (read_process(entry->d_name, &item))
            is_complete = array_push(list, item);
    }
    closedir(folder);
    return is_complete;
}

static bool is_excluded(const exclusions *excluded, const process *item)
{
    for (size_t i = 0; i < excluded->ids.count; i++)
        if (excluded->ids.items[i] == item->id)
            return true;
    return excluded->session != 0 && item->session == excluded->session;
}

/* Moves the children of `parent` up behind the first `found` items, and returns the new total. */
static size_t gather_children(process_list *list, size_t found, pid_t parent,
                              const exclusions *excluded)
{
    for (size_t i = found; i < list->count; i++) {
        process item = list->items[i];

        if (item.parent == parent && !is_excluded(excluded, &item)) {
            list->items[i] = list->items[found];
            list->items[found++] = item;
        }
    }
    return found;
}

int descendants_signal(int number, const exclusions *excluded)
{
    process_list list = {0};
    int living = -1;

    if (list_processes(&list)) {
        size_t found = gather_children(&list, 0, getpid(), excluded);

        living = 0;
        for (size_t i = 0; i < found; i++) {
            /* A zombie gets the signal too: its other threads may still be running. */
            if (kill(list.items[i].id, number) == 0 && !list.items[i].is_zombie)
                living++;
            found = gather_children(&list, found, list.items[i].id, excluded);
        }
    }
    free(list.items);
    return living;
}

static bool is_frozen(const process_list *list, pid_t id, size_t depth)
{
    bool has_child = false;

    /* The list is not of one instant, so an id that was used again could make a circle. */
    if (depth > list->count)
        return false;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].id == id && list->items[i].is_stopped)
            return true;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].parent != id || list->items[i].is_zombie)
            continue;
        if (!is_frozen(list, list->items[i].id, depth + 1))
            return false;
        has_child = true;
    }
    return has_child;
}

bool descendant_is_frozen(pid_t id)
{
    process_list list = {0};
    bool found = list_processes(&list) && is_frozen(&list, id, 0);

    free(list.items);
    return found;
}
