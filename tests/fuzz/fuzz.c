#include "fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "macros.h"

static const char *seed_folder;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    seed_folder = getenv("FUZZ_SEEDS");
    if (seed_folder != NULL)
        make_seeds();
    return 0;
}

void save_seed(blob bytes)
{
    static int count;
    char path[PATH_MAX];

    REQUIRE(snprintf(path, sizeof path, "%s/seed-%d", seed_folder, count++) < (int)sizeof path);

    FILE *file = fopen(path, "wb");
    REQUIRE(file != NULL);
    REQUIRE(fwrite(bytes.data, 1, bytes.length, file) == bytes.length);
    REQUIRE(fclose(file) == 0);
}

void promise_broken(const char *file, int line, const char *condition)
{
    (void)fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
    abort();
}

unsigned take_byte(reader *in)
{
    return reader_has_more(in) ? *in->at++ : 0;
}

blob take_bytes(reader *in, size_t most)
{
    blob taken = {in->at, MIN(most, (size_t)(in->end - in->at))};

    in->at += taken.length;
    return taken;
}
