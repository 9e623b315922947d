#include "file.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "descriptor.h"
#include "macros.h"
#include "text.h"

enum {
    READ_BYTES = 64 << 10
};

bool file_peek(const char *folder, const char *name, char *content, size_t capacity)
{
    char path[PATH_MAX];
    text out = TEXT_IN(path);

    text_add(&out, "%s/%s", folder, name);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file >= 0 ? read(file, content, capacity - 1) : -1;

    content[MAX(length, 0)] = '\0';
    descriptor_close(&file);
    return length >= 0;
}

static bool read_to_end(int file, size_t limit, file_content *out)
{
    for (out->count = 0; out->count <= limit;) {
        errno = ENOMEM;
        if (!array_reserve(out, out->count + READ_BYTES + 1))
            return false;

        ssize_t length = TEMP_FAILURE_RETRY(read(file, out->items + out->count, READ_BYTES));
        if (length <= 0) {
            out->items[out->count] = '\0';
            return length == 0;
        }
        out->count += (size_t)length;
    }
    errno = EFBIG;
    return false;
}

bool file_load(const char *path, size_t limit, file_content *out)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool is_whole = file >= 0 && read_to_end(file, limit, out);

    descriptor_close(&file);
    return is_whole;
}

void file_make_folders_for(char *path, unsigned mode)
{
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, mode);
        *slash = '/';
    }
}
