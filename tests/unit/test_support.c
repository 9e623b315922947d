#include "unit.h"

#include "model/topology.h"
#include "negotiation/op_tracker.h"
#include "parse.h"
#include "text.h"
#include "utf8.h"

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
                        "\"\\u2028\\u2069\342\200\246\\xe2\\x80\"");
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

static void assert_whole_characters(const char *string)
{
    assert_true(utf8_is_valid(string, strlen(string)));
    assert_null(strstr(string, "\\x"));
}

/* The letters before and after the four-byte characters move every cut through one of them. */
TEST(nothing_cuts_a_name_inside_a_character)
{
    for (int padding = 0; padding < 16; padding++) {
        char name[1000];
        char short_buffer[50];
        text whole = TEXT_IN(name);
        text cut = TEXT_IN(short_buffer);
        op_tracker tracker = {0};

        text_add(&whole, "%.*s", padding % 4, "abc");
        for (int i = 0; i < 200; i++)
            text_add(&whole, "\360\237\230\200");
        text_add(&whole, "%.*s", padding / 4, "xyz");

        text_add(&cut, "%s", name);
        assert_whole_characters(short_buffer);
        assert_whole_characters(quote(name).string);
        assert_int_equal(utf8_length_within(name, 40 + 3), 40 + padding % 4);

        request done = {.key = {.name = name, .length = whole.length}};
        op_tracker_enter(&tracker, &done);
        op_tracker_retire(&tracker, &done);
        assert_whole_characters(tracker.recent[0].key.name);
        assert_int_equal(tracker.recent[0].key.length, strlen(tracker.recent[0].key.name));
    }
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
        cmocka_unit_test(nothing_cuts_a_name_inside_a_character),
        cmocka_unit_test(a_list_of_many_ranks_stays_short),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
