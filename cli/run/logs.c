#include "logs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "descriptor.h"
#include "file.h"
#include "text.h"

typedef struct path {
    char string[PATH_MAX];
} path;

static path path_of(const logs *self, int rank, int fd)
{
    path named;
    text out = TEXT_IN(named.string);

    text_add(&out, "%s/rank.%0*d/%s", self->folder, snprintf(NULL, 0, "%d", self->size - 1), rank,
             fd == STDOUT_FILENO ? "stdout" : "stderr");
    return named;
}

static int *file_of(const logs *self, int rank, int fd)
{
    return &self->files[rank][fd - STDOUT_FILENO];
}

roundel_status logs_open(logs *self, const char *folder, int size, roundel_fault *fault)
{
    *self = (logs){folder, size, malloc((size_t)size * sizeof *self->files)};
    if (!self->files)
        return fail_no_memory(fault);
    memset(self->files, -1, (size_t)size * sizeof *self->files);

    for (int rank = 0; rank < size; rank++) {
        for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
            path named = path_of(self, rank, fd);

            file_make_folders_for(named.string, ACCESSPERMS);
            *file_of(self, rank, fd) =
                open(named.string, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE);
            if (*file_of(self, rank, fd) < 0)
                return fail_errno(fault, "--output-filename: cannot create %s",
                                  quote(named.string).string);
        }
    }
    return ROUNDEL_OK;
}

roundel_status logs_write(logs *self, int rank, int fd, const char *bytes, size_t length,
                          roundel_fault *fault)
{
    int *file = self->files ? file_of(self, rank, fd) : NULL;

    for (size_t done = 0; file && *file >= 0 && done < length;) {
        ssize_t part = TEMP_FAILURE_RETRY(write(*file, bytes + done, length - done));

        if (part < 0) {
            descriptor_close(file);
            return fail_errno(fault, "cannot write %s",
                              quote(path_of(self, rank, fd).string).string);
        }
        done += (size_t)part;
    }
    return ROUNDEL_OK;
}

void logs_close(logs *self)
{
    for (int rank = 0; self->files && rank < self->size; rank++)
        for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
            descriptor_close(file_of(self, rank, fd));
    free(self->files);
}
