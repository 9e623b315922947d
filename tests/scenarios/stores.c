/* Meeting through the caller's own store. */
#include <limits.h>

#include "scenario.h"

static FILE *open_entry(const char *folder, const char *key, const char *mode)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof path, "%s/%s", folder, key);
    return fopen(path, mode);
}

static int set_entry(const char *key, const char *value, void *folder)
{
    FILE *file = open_entry(folder, key, "w");

    return file != NULL && fprintf(file, "%s\n", value) > 0 && fclose(file) == 0 ? 0 : -1;
}

static int get_entry(const char *key, char *value, size_t capacity, void *folder)
{
    FILE *file = open_entry(folder, key, "r");
    bool is_whole = file != NULL && fgets(value, (int)capacity, file) && strchr(value, '\n');

    if (file != NULL)
        EXPECT(fclose(file) == 0);
    return access(folder, F_OK) != 0 ? -1 : is_whole;
}

/* Forms three groups in turn, through files in a folder that nobody cleans up. */
SCENARIO(own_store)
{
    roundel_config config = {.struct_size = sizeof config,
                             .store_set = set_entry,
                             .store_get = get_entry,
                             .store_user = (void *)argument};

    for (int round = 0; round < 3; round++) {
        job job = {.value_kind = EXACT};
        trial sum = trial_sum(3, 1000);

        if (roundel_init(&config, &job.group) != ROUNDEL_OK) {
            puts(roundel_last_error());
            return;
        }
        job.rank = roundel_rank(job.group);
        job.size = roundel_size(job.group);
        trial_run(&sum, &job);
        job_leave(&job);
    }
    puts("done");
}
