#include "pageable.h"

#include <string.h>

#include "double.h"

typedef struct host_memory {
    void *address;
    size_t bytes;
} host_memory;

static void run_download(void *contents, const void *argument)
{
    const host_memory *to = argument;

    memcpy(to->address, contents, to->bytes);
}

static void run_upload(void *contents, const void *argument)
{
    const host_memory *from = argument;

    memcpy(contents, from->address, from->bytes);
}

void download_pageable(void *stream, void *to, void *from, size_t bytes)
{
    double_launch(stream, run_download, from, bytes, &(host_memory){to, bytes},
                  sizeof(host_memory));
}

void upload_pageable(void *stream, void *to, const void *from, size_t bytes)
{
    double_launch(stream, run_upload, to, bytes, &(host_memory){(void *)from, bytes},
                  sizeof(host_memory));
}
