#include "ssh.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <uv.h>

#include "macros.h"
#include "text.h"

enum {
    MAX_WORDS = 24,
    LONGEST_CONNECT_SECONDS = 60,
    EXIT_NOT_FOUND = 127
};

typedef struct word_list {
    char *items[MAX_WORDS];
    int count;
} word_list;

static void add(word_list *words, const char *first, const char *second)
{
    words->items[words->count++] = (char *)first;
    if (second)
        words->items[words->count++] = (char *)second;
}

/* Any login shell reads this line alike. It prefers the program at this one's own path. */
static void add_agent_line(text *out)
{
    char program[PATH_MAX];
    size_t length = sizeof program;

    if (uv_exepath(program, &length) != 0)
        program[0] = '\0';
    text_add(out, "exec sh -c 'test -x \"$0\" && exec \"$0\" agent; exec roundel agent' '");
    for (const char *at = program; *at; at++)
        text_add(out, *at == '\'' || *at == '\\' || *at == '!' ? "'\\%c'" : "%c", *at);
    text_add(out, "'");
}

int ssh_start(const job_spec *spec, const host *at, struct rlimit file_limit, child *out,
              roundel_fault *fault)
{
    char agent_line[5 * PATH_MAX];
    char setting[PATH_MAX];
    text line = TEXT_IN(agent_line);
    text built = TEXT_IN(setting);
    word_list words = {0};

    if (spec->remote_shell) {
        text_add(&built, "exec %s \"$@\"", spec->remote_shell);
        add(&words, "sh", "-c");
        add(&words, setting, "sh");
    } else {
        /* ssh gives up before the launcher does, so that its own message can be shown. A new master
         * connection would outlive it, and be killed with the job. */
        text_add(&built, "ConnectTimeout=%d",
                 (int)MAX(MIN(spec->start_timeout * 0.75, LONGEST_CONNECT_SECONDS), 1));
        add(&words, "ssh", "-Tx");
        add(&words, "-o", "BatchMode=yes");
        add(&words, "-o", "ControlMaster=no");
        add(&words, "-o", setting);
    }
    if (spec->ssh_port)
        add(&words, "-p", spec->ssh_port);
    if (spec->ssh_identity)
        add(&words, "-i", spec->ssh_identity);
    add_agent_line(&line);
    add(&words, at->name, agent_line);
    /* Only servers have an agent on this host. */
    if (at->is_local)
        words = (word_list){.items = {"sh", "-c", agent_line}};

    /* ssh keeps these ignored, and so goes on carrying the output of ranks that are saving. */
    child_options options = {words.items, INPUT_PIPE, .file_limit = file_limit,
                             .ignores_job_signals = true};
    return child_spawn(&options, out, fault);
}

const char *ssh_advice(const char *stderr_tail, int wait_status)
{
    if (strstr(stderr_tail, "Host key verification failed"))
        return "; log in there once by hand to check its key";
    if (strstr(stderr_tail, "Permission denied ("))
        return "; ssh has to get in without a password, through an agent or the key given with -i";
    /* What was not found may as well be the remote shell. */
    if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == EXIT_NOT_FOUND &&
        strstr(stderr_tail, "roundel"))
        return "; install Roundel there at the same path as here, or in its PATH";
    return "";
}
