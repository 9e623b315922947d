/* Fails a process that exits with more descriptors or shared mappings than it started with.
 * LeakSanitizer does the same for the heap. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "expect.h"

static int descriptors_at_start;

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    EXPECT(folder != NULL);
    while (readdir(folder) != NULL)
        count++;
    EXPECT(closedir(folder) == 0);
    return count;
}

static void expect_no_shared_memory(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];

    EXPECT(maps != NULL);
    while (fgets(line, sizeof line, maps) != NULL) {
        if (strstr(line, "/memfd:") != NULL)
            FAIL("this is still mapped: %s", line);
    }
    EXPECT(fclose(maps) == 0);
}

__attribute__((constructor)) static void take_stock(void)
{
    uv_loop_t loop;

    /* With its first loop, libuv opens a pipe that it keeps. */
    EXPECT(uv_loop_init(&loop) == 0 && uv_loop_close(&loop) == 0);
    descriptors_at_start = count_descriptors();
}

__attribute__((destructor)) static void check_stock(void)
{
    int leaked = count_descriptors() - descriptors_at_start;

    if (leaked != 0)
        FAIL("%d descriptors have leaked", leaked);
    expect_no_shared_memory();
}
