#include "processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "descriptor.h"
#include "file.h"
#include "parse.h"
#include "process_stat.h"

typedef struct proc_path {
    char string[48];
} proc_path;

static proc_path path_of(pid_t id, const char *name)
{
    proc_path path;

    snprintf(path.string, sizeof path.string, "/proc/%d/%s", id, name);
    return path;
}

/* In a PID namespace that has not mounted its own /proc, the numbers there mean other processes. */
static bool proc_is_ours(void)
{
    char link[32] = "";
    int64_t id;

    return readlink("/proc/self", link, sizeof link - 1) > 0 &&
           parse_integer(link, 1, INT_MAX, &id) && id == getpid();
}

/* Returns false for an entry that is not a process, or one that has just gone. */
static bool read_process(const char *entry, process *out)
{
    int64_t id;
    process_stat found;

    if (!parse_integer(entry, 1, INT_MAX, &id) || !process_stat_read((pid_t)id, &found))
        return false;
    *out = (process){.id = (pid_t)id,
                     .parent = found.parent,
                     .group = found.group,
                     .session = found.session,
                     .is_zombie = found.state == 'Z',
                     .is_stopped = found.state == 'T',
                     .blocked = found.blocked,
                     .ignored = found.ignored,
                     .caught = found.caught};
    return true;
}

bool process_list_read(process_list *list)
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

const process *process_list_find(const process_list *list, pid_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].id == id)
            return &list->items[i];
    return NULL;
}

bool id_list_has(const id_list *list, pid_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == id)
            return true;
    return false;
}

static bool sleeps_in(const process *self, const char *kernel_function)
{
    char name[128];

    return file_peek(path_of(self->id, "").string, "wchan", name, sizeof name) &&
           strstr(name, kernel_function);
}

/* To run its EXIT trap, bash catches every fatal signal and then dies of it. No script traps
 * SIGSEGV. */
static bool catches_only_to_exit(const process *self)
{
    return signal_mask_has(self->caught, SIGSEGV) && process_is_shell(self);
}

/* Shells and the C library block every signal, SIGSEGV included, for the moment in which they start
 * a process or a thread. The kernel shows a signal as unblocked while sigwait() waits for it. */
bool process_handles(const process *self, int number)
{
    return (signal_mask_has(self->caught, number) && !catches_only_to_exit(self)) ||
           (signal_mask_has(self->blocked, number) && !signal_mask_has(self->blocked, SIGSEGV)) ||
           sleeps_in(self, "sigtimedwait");
}

/* The name in the process list would be that of the script. */
bool process_is_shell(const process *self)
{
    static const char *const shells[] = {"sh",   "ash", "dash", "bash", "ksh",  "ksh93",
                                         "mksh", "zsh", "csh",  "tcsh", "fish", "busybox"};
    char program[PATH_MAX] = "";

    if (readlink(path_of(self->id, "exe").string, program, sizeof program - 1) <= 0)
        return false;
    for (size_t i = 0; i < sizeof shells / sizeof *shells; i++)
        if (strcmp(basename(program), shells[i]) == 0)
            return true;
    return false;
}

bool process_waits_for_child(const process *self)
{
    return sleeps_in(self, "do_wait");
}

bool process_reads_pipe(const process *self)
{
    struct stat theirs;
    struct stat ours;

    return stat(path_of(self->id, "fd/0").string, &theirs) == 0 && S_ISFIFO(theirs.st_mode) &&
           fstat(STDIN_FILENO, &ours) == 0 &&
           (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino);
}

bool process_input_has_ended(const process *self)
{
    struct pollfd input = {
        open(path_of(self->id, "fd/0").string, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC),
        POLLIN, 0};
    bool has_ended = input.fd >= 0 && poll(&input, 1, 0) > 0 && (input.revents & POLLHUP) != 0;

    descriptor_close(&input.fd);
    return has_ended;
}
