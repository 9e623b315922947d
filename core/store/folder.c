/* A shared folder as a store. The notice is a file that only its user can read, and that appears
 * whole, by a rename. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "descriptor.h"
#include "file.h"
#include "store.h"

static bool is_private(int file)
{
    struct stat facts;

    return fstat(file, &facts) == 0 && facts.st_uid == geteuid() &&
           (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

static roundel_status fill(store *self, int file, const notice_text *notice, roundel_fault *fault)
{
    size_t length = strlen(notice->string);

    if (self->is_private && !is_private(file))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "%s cannot keep a file private; set ROUNDEL_SECRET to the same random text on "
                    "every rank",
                    self->name.string);
    errno = ENOSPC;
    if (write(file, notice->string, length) != (ssize_t)length || fsync(file) != 0)
        return fail_errno(fault, "cannot write in %s", self->name.string);
    return ROUNDEL_OK;
}

static roundel_status post(store *self, const notice_text *notice, roundel_fault *fault)
{
    char draft[PATH_MAX + 8];
    text out = TEXT_IN(draft);

    file_make_folders_for(self->folder.path, S_IRWXU);
    text_add(&out, "%s.XXXXXX", self->folder.path);
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0)
        return fail_errno(fault, "cannot write in %s", self->name.string);

    roundel_status status = fill(self, file, notice, fault);
    descriptor_close(&file);
    if (status == ROUNDEL_OK && rename(draft, self->folder.path) != 0)
        status = fail_errno(fault, "cannot replace %s", quote(self->folder.path).string);
    if (status == ROUNDEL_OK)
        self->folder.posted = *notice;
    else
        (void)unlink(draft);
    return status;
}

/* NFS remembers for up to a minute what a name stood for, unless its folder is opened. */
static void refresh_folder_of(char *path)
{
    char *slash = strrchr(path, '/');

    *slash = '\0';
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    *slash = '/';
    descriptor_close(&folder);
}

/* Whatever else is there, rank 0 may still replace it. */
static roundel_status fetch(store *self, notice_text *out, roundel_fault *fault)
{
    (void)fault;
    refresh_folder_of(self->folder.path);

    int file = open(self->folder.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    *out = (notice_text){""};
    if (file >= 0 && (!self->is_private || is_private(file)) &&
        read(file, out->string, sizeof out->string - 1) < 0)
        out->string[0] = '\0';
    descriptor_close(&file);
    return ROUNDEL_OK;
}

static void take_down(store *self)
{
    roundel_fault ignored;
    notice_text there;

    if (self->folder.posted.string[0] != '\0' && fetch(self, &there, &ignored) == ROUNDEL_OK &&
        strcmp(there.string, self->folder.posted.string) == 0)
        (void)unlink(self->folder.path);
}

roundel_status store_in_folder(store *out, const char *folder, const launch *launch,
                               bool is_private, roundel_fault *fault)
{
    *out = (store){post, fetch, take_down, .is_private = is_private};

    text name = TEXT_IN(out->name.string);
    text path = TEXT_IN(out->folder.path);
    text_add(&name, "ROUNDEL_STORE=%s", quote(folder).string);
    text_add(&path, "%s/" STORE_KEY, folder);
    if (launch->job_key_is_common)
        text_add(&path, "-%016" PRIx64, launch->job_tag);
    if (path.length + 1 >= path.capacity)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s is too long a path", out->name.string);
    return ROUNDEL_OK;
}
