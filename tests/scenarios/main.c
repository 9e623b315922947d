#include "scenario.h"

static scenario *scenarios;

void scenario_register(scenario *added)
{
    added->next = scenarios;
    scenarios = added;
}

void pause_for_test(const char *word)
{
    char line[16];

    puts(word);
    EXPECT(fgets(line, sizeof line, stdin) != NULL);
}

roundel_counters counters_of(const job *job)
{
    roundel_counters counters = {.struct_size = sizeof counters};

    EXPECT_OK(roundel_read_counters(job->group, &counters));
    return counters;
}

int main(int argc, char **argv)
{
    EXPECT(argc > 1 && setvbuf(stdout, NULL, _IOLBF, 0) == 0);
    for (const scenario *each = scenarios; each != NULL; each = each->next) {
        if (strcmp(each->name, argv[1]) == 0) {
            each->run(argc > 2 ? argv[2] : "");
            return 0;
        }
    }
    FAIL("there is no scenario %s", argv[1]);
}
