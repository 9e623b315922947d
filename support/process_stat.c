#include "process_stat.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "file.h"
#include "text.h"

/* The fields, numbered as in proc(5). */
enum {
    STATE = 3,
    PARENT = 4,
    GROUP = 5,
    SESSION = 6,
    START_TIME = 22,
    BLOCKED = 32,
    IGNORED = 33,
    CAUGHT = 34
};

/* The line reads "id (name) state parent ...", and the name may hold anything. */
static bool parse(char *line, process_stat *out)
{
    const char *name_start = strchr(line, '(');
    char *name_end = strrchr(line, ')');
    long long fields[CAUGHT + 1];
    char *rest = NULL;

    if (name_start == NULL || name_end == NULL || name_end < name_start)
        return false;

    const char *state = strtok_r(name_end + 1, " ", &rest);
    if (state == NULL)
        return false;
    for (int i = STATE + 1; i <= CAUGHT; i++) {
        const char *field = strtok_r(NULL, " ", &rest);

        if (field == NULL)
            return false;
        fields[i] = strtoll(field, NULL, 10);
    }
    *out = (process_stat){.state = state[0],
                          .parent = (pid_t)fields[PARENT],
                          .group = (pid_t)fields[GROUP],
                          .session = (pid_t)fields[SESSION],
                          .started_at = (double)fields[START_TIME] / (double)sysconf(_SC_CLK_TCK),
                          .blocked = (uint32_t)fields[BLOCKED],
                          .ignored = (uint32_t)fields[IGNORED],
                          .caught = (uint32_t)fields[CAUGHT]};

    text name = TEXT_IN(out->name);
    text_add(&name, "%.*s", (int)(name_end - name_start - 1), name_start + 1);
    return true;
}

bool process_stat_read(pid_t id, process_stat *out)
{
    char folder[32];
    char line[1024];
    text path = TEXT_IN(folder);

    if (id == PROCESS_SELF)
        text_add(&path, "/proc/self");
    else
        text_add(&path, "/proc/%d", id);
    *out = (process_stat){0};
    return file_peek(folder, "stat", line, sizeof line) && parse(line, out);
}
