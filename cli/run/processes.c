#include "processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "parse.h"

/* The fields of /proc/ID/stat, numbered as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_GROUP = 5,
    STAT_SESSION = 6,
    STAT_BLOCKED = 32,
    STAT_IGNORED = 33,
    STAT_CAUGHT = 34
};

typedef struct proc_path {
    char string[48];
} proc_path;

static proc_path path_of(pid_t id, const char *name)
{
    proc_path path;

    snprintf(path.string, sizeof path.string, "/proc/%d/%s", id, name);
    return path;
}

static bool read_text(pid_t id, const char *name, char *out, size_t capacity)
{
    int fd = open(path_of(id, name).string, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;
    ssize_t length = read(fd, out, capacity - 1);
    close(fd);
    if (length <= 0)
        return false;
    out[length] = '\0';
    return true;
}

/* In a PID namespace that has not mounted its own /proc, the numbers there mean other processes. */
static bool proc_is_ours(void)
{
    char link[32] = "";
    int64_t id;

    return readlink("/proc/self", link, sizeof link - 1) > 0 &&
           parse_integer(link, 1, INT_MAX, &id) && id == getpid();
}

static bool parse_id(const char *field, pid_t *out)
{
    int64_t id;

    if (!parse_integer(field, 0, INT_MAX, &id))
        return false;
    *out = (pid_t)id;
    return true;
}

static signal_mask parse_mask(const char *field)
{
    int64_t mask;

    return parse_integer(field, 0, INT64_MAX, &mask) ? (signal_mask)mask : 0;
}

/* The line reads "id (name) state parent group session ...", and the name may hold anything. */
static bool parse_stat(char *line, process *out)
{
    char *name_end = strrchr(line, ')');
    char *fields[STAT_CAUGHT + 1];
    char *rest = NULL;

    if (!name_end)
        return false;
    for (int i = STAT_STATE; i <= STAT_CAUGHT; i++) {
        fields[i] = strtok_r(i == STAT_STATE ? name_end + 1 : NULL, " ", &rest);
        if (!fields[i])
            return false;
    }
    out->is_zombie = fields[STAT_STATE][0] == 'Z';
    out->is_stopped = fields[STAT_STATE][0] == 'T';
    out->blocked = parse_mask(fields[STAT_BLOCKED]);
    out->ignored = parse_mask(fields[STAT_IGNORED]);
    out->caught = parse_mask(fields[STAT_CAUGHT]);
    return parse_id(fields[STAT_PARENT], &out->parent) &&
           parse_id(fields[STAT_GROUP], &out->group) &&
           parse_id(fields[STAT_SESSION], &out->session);
}

/* Returns false for an entry that is not a process, or one that has just gone. */
static bool read_process(const char *entry, process *out)
{
    char line[1024];

    return parse_id(entry, &out->id) && read_text(out->id, "stat", line, sizeof line) &&
           parse_stat(line, out);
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

    return read_text(self->id, "wchan", name, sizeof name) && strstr(name, kernel_function);
}

/* Shells and the C library block every signal, SIGSEGV included, for the moment in which they start
 * a process or a thread. The kernel shows a signal as unblocked while sigwait() waits for it. */
bool process_handles(const process *self, int number)
{
    return signal_mask_has(self->caught, number) ||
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
