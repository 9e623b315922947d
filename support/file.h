/* Small files, read whole. False means that errno says why. */
#ifndef SUPPORT_FILE_H
#define SUPPORT_FILE_H

#include "array.h"

/* Reads what fits of one of the kernel's files. It leaves an empty string if it cannot. */
bool file_peek(const char *folder, const char *name, char *content, size_t capacity);

typedef ARRAY(char) file_content;

/* Replaces the content, and puts a zero after it. More than `limit` bytes give EFBIG. */
bool file_load(const char *path, size_t limit, file_content *out);

/* Makes the folders above `path`, which it changes meanwhile. A failure shows when it is used. */
void file_make_folders_for(char *path, unsigned mode);

#endif
