#include "first_exit.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "descriptor.h"
#include "text.h"

#define VARIABLE "ROUNDEL_FIRST_EXIT_FILE"

bool first_exit_offer(int *file)
{
    const char *port = getenv("MASTER_PORT");
    char value[128];
    text out = TEXT_IN(value);

    if (*file < 0)
        *file = memfd_create("roundel-first-exit", MFD_CLOEXEC);
    text_add(&out, "%s:/proc/%d/fd/%d", port != NULL ? port : "", (int)getpid(), *file);
    return *file >= 0 && setenv(VARIABLE, value, 1) == 0;
}

/* Without it, the ranks still give up at their timeout. */
void first_exit_write(int file, first_exit exited)
{
    (void)!pwrite(file, &exited, sizeof exited, 0);
}

static const char *find_path(void)
{
    const char *value = getenv(VARIABLE);
    const char *port = getenv("MASTER_PORT");

    if (value == NULL || port == NULL || strncmp(value, port, strlen(port)) != 0)
        return NULL;
    return value[strlen(port)] == ':' ? value + strlen(port) + 1 : NULL;
}

bool first_exit_is_offered(void)
{
    return find_path() != NULL;
}

/* In a container with a /proc of its own, the path may lead to any other file. */
bool first_exit_read(first_exit *out)
{
    static const char expected[] = "/memfd:roundel-first-exit";
    const char *path = find_path();
    char target[sizeof expected] = "";

    if (path == NULL || readlink(path, target, sizeof target - 1) < 0 ||
        strcmp(target, expected) != 0)
        return false;

    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool is_read = file >= 0 && read(file, out, sizeof *out) == sizeof *out;
    descriptor_close(&file);
    return is_read;
}
