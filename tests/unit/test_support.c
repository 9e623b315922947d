#include "unit.h"

#include "model/topology.h"
#include "parse.h"
#include "text.h"

TEST(sizes_are_read_as_people_type_them)
{
    static const struct {
        const char *typed;
        int64_t bytes;
    } cases[] = {{"0", 0},          {" 4096\r\n", 4096}, {"64k", 65536},
                 {"64 KiB", 65536}, {"1.5M", 1572864},   {"2gb", (int64_t)2 << 30}};
    static const char *const refused[] = {"",   "M", "-1", "1e", "12 parsecs", "99999999999999G",
                                          "1 2"};
    int64_t bytes;

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_true(parse_size(cases[i].typed, &bytes));
        assert_int_equal(bytes, cases[i].bytes);
    }
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        assert_false(parse_size(refused[i], &bytes));
}

TEST(times_take_units)
{
    double seconds;

    assert_true(parse_seconds("250ms", &seconds) && seconds == 0.25);
    assert_true(parse_seconds(" 5 MIN", &seconds) && seconds == 300);
    assert_false(parse_seconds("nan", &seconds));
    assert_false(parse_seconds("soon", &seconds));
}

TEST(a_quoted_name_cannot_forge_a_line)
{
    assert_string_equal(quote("\302\2332J\302\251").string, "\"\\u009b2J\302\251\"");
    assert_string_equal(quote("\342\200\250\342\201\251\342\200\246\342\200").string,
                        "\"\\u2028\\u2069\342\200\246\342\200\"");
    assert_string_equal(quote("a\n\"b\"\033[2J").string, "\"a\\x0a\\\"b\\\"\\x1b[2J\"");
}

TEST(a_long_name_keeps_both_ends)
{
    char name[3000];

    memset(name, 'x', sizeof name);
    name[0] = 'f';
    memcpy(name + sizeof name - 5, "last", 5);

    quoted shown = quote(name);
    assert_contains(shown.string, "\"fx");
    assert_contains(shown.string, "xlast\"");
}

TEST(text_that_does_not_fit_is_marked_as_cut)
{
    char buffer[12];
    text out = TEXT_IN(buffer);

    text_add(&out, "%s", "0123456789abcdef");
    text_add(&out, "more");
    assert_string_equal(buffer, "01234567...");
}

TEST(a_list_of_many_ranks_stays_short)
{
    rank_run runs[500];
    char buffer[256];
    text out = TEXT_IN(buffer);

    for (int i = 0; i < 500; i++)
        runs[i] = (rank_run){i < 2 ? i : 2 * i, 1};
    topology_describe_ranks(NULL, &out, runs, 500);
    assert_string_equal(buffer, "ranks 0-1, 4, 6, 8, 10, 12, 14, 16 and 491 more");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(times_take_units),
        cmocka_unit_test(a_quoted_name_cannot_forge_a_line),
        cmocka_unit_test(a_long_name_keeps_both_ends),
        cmocka_unit_test(text_that_does_not_fit_is_marked_as_cut),
        cmocka_unit_test(a_list_of_many_ranks_stays_short),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
