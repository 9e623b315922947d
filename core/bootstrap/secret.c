#include "secret.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "descriptor.h"
#include "file.h"
#include "parse.h"

#define ADVICE "; or set ROUNDEL_SECRET to the same random text on every rank"

static job_key key_from(const void *secret, size_t bytes)
{
    static const char purpose[] = "roundel meeting";

    return key_derive(secret, bytes, purpose, sizeof purpose);
}

static const char *absolute(const char *path)
{
    return path != NULL && path[0] == '/' ? path : NULL;
}

static bool find_key_file(text *path)
{
    const char *settings = absolute(getenv("XDG_CONFIG_HOME"));
    const char *home = absolute(getenv("HOME"));
    struct passwd user;
    struct passwd *found = NULL;
    char strings[4096];

    if (settings == NULL && home == NULL &&
        getpwuid_r(geteuid(), &user, strings, sizeof strings, &found) == 0 && found != NULL)
        home = absolute(user.pw_dir);
    if (settings != NULL)
        text_add(path, "%s/roundel/key", settings);
    else if (home != NULL)
        text_add(path, "%s/.config/roundel/key", home);
    return path->length > 0;
}

/* Ranks that start together all try. A link is made whole or not at all, also over NFS, so they
 * then read the same one. */
static bool make_key_file(char *path)
{
    char draft[PATH_MAX + 8];
    secret_text made;
    text out = TEXT_IN(draft);

    file_make_folders_for(path, S_IRWXU);
    text_add(&out, "%s.XXXXXX", path);
    int file = secret_invent(&made) ? mkostemp(draft, O_CLOEXEC) : -1;
    if (file < 0)
        return false;

    made.string[sizeof made.string - 1] = '\n';
    errno = ENOSPC;
    bool exists = write(file, made.string, sizeof made.string) == sizeof made.string &&
                  fsync(file) == 0 && (link(draft, path) == 0 || errno == EEXIST);
    int code = errno;
    descriptor_close(&file);
    (void)unlink(draft);
    errno = code;
    return exists;
}

static roundel_status read_key_file(secret *out, int file, roundel_fault *fault)
{
    char content[sizeof(option_secret) + 8] = "";
    struct stat facts;

    if (fstat(file, &facts) != 0 || read(file, content, sizeof content - 1) < 0)
        return fail_errno(fault, "cannot read the key file %s", out->source.string);
    if (facts.st_uid != geteuid() || (facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the key file %s is not private: it must be this user's, with mode 600" ADVICE,
                    out->source.string);

    if (strlen(content) != (size_t)facts.st_size)
        return fail(
            fault, ROUNDEL_ERROR_INVALID,
            "the key file %s is not text of at most %zu characters; delete it to get a new one",
            out->source.string, sizeof(option_secret) - 1);

    parse_trim(content);
    if (strlen(content) < SHORTEST_SECRET)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the key file %s has fewer than %d characters; delete it to get a new one",
                    out->source.string, SHORTEST_SECRET);
    out->key = key_from(content, strlen(content));
    return ROUNDEL_OK;
}

static roundel_status use_key_file(secret *out, roundel_fault *fault)
{
    char path[PATH_MAX];
    text named = TEXT_IN(path);

    if (!find_key_file(&named))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "there is no home for a key file; set HOME" ADVICE);
    out->source = quote(path);

    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 && errno == ENOENT && make_key_file(path))
        file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        fault_set_from_errno(fault, "cannot use the key file %s", out->source.string);
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "%s; see to that" ADVICE, fault->message);
    }

    roundel_status status = read_key_file(out, file, fault);
    descriptor_close(&file);
    return status;
}

secret secret_from(const char *words, const char *source)
{
    secret made = {.key = key_from(words, strlen(words))};
    text out = TEXT_IN(made.source.string);

    text_add(&out, "%s", source);
    return made;
}

roundel_status secret_find(secret *out, const launch *launch, const options *options,
                           roundel_fault *fault)
{
    *out = secret_from(options_are_open(options) ? "none" : options->secret, "ROUNDEL_SECRET");
    if (options->secret[0] == '\0' && launch->way == BY_LOCAL_SOCKET)
        *out = (secret){launch->job_key, {"the launcher"}};
    else if (options->secret[0] == '\0' && use_key_file(out, fault) != ROUNDEL_OK)
        return fault->status;

    if (launch->job_key_is_common)
        out->key = key_derive(&out->key, sizeof out->key, &launch->job_key, sizeof launch->job_key);
    return ROUNDEL_OK;
}
