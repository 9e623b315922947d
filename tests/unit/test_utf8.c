#include <stdlib.h>

#include "unit.h"
#include "utf8.h"

#define REPLACEMENT "\xef\xbf\xbd"

/* Writes any code that fits as a sequence of that length, whether or not the standard allows it. */
static void encode(unsigned code, size_t length, unsigned char *out)
{
    static const unsigned char first_bits[] = {0, 0x00, 0xc0, 0xe0, 0xf0};

    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        out[i] = (unsigned char)(0x80 | (code & 0x3f));
    out[0] = (unsigned char)(first_bits[length] | code);
}

TEST(only_the_shortest_form_of_a_scalar_value_is_well_formed)
{
    static const unsigned limits[] = {0, 1U << 7, 1U << 11, 1U << 16, 1U << 21};
    unsigned char bytes[4];

    for (size_t length = 1; length <= 4; length++) {
        for (unsigned code = 0; code < limits[length]; code++) {
            bool is_shortest = code >= limits[length - 1];
            bool is_scalar = code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);

            encode(code, length, bytes);
            if (utf8_sequence_length(bytes, length) != (is_shortest && is_scalar ? length : 0))
                fail_msg("U+%04X in %zu bytes is misjudged", code, length);
        }
    }
}

TEST(a_sequence_that_is_cut_or_interrupted_is_ill_formed)
{
    static const char whole[] = "\xf0\x9f\x98\x80";

    for (size_t kept = 0; kept < 4; kept++) {
        char interrupted[sizeof whole];

        assert_int_equal(utf8_sequence_length(whole, kept), 0);
        memcpy(interrupted, whole, sizeof whole);
        interrupted[kept] = (char)0xf8;
        assert_int_equal(utf8_sequence_length(interrupted, 4), 0);
    }
    assert_int_equal(utf8_sequence_length(whole + 1, 3), 0);
}

TEST(text_is_valid_only_if_every_sequence_is)
{
    static const char mixed[] = "a\0\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80";

    assert_true(utf8_is_valid("", 0));
    assert_true(utf8_is_valid(mixed, sizeof mixed - 1));
    assert_false(utf8_is_valid(mixed, sizeof mixed - 2));
    assert_false(utf8_is_valid("caf\xe9 au lait", 12));
}

static void assert_sanitized(const char *given, const char *expected)
{
    char *clean = utf8_sanitize(given);

    assert_non_null(clean);
    assert_string_equal(clean, expected);
    free(clean);
}

TEST(sanitizing_replaces_each_bad_byte_and_keeps_the_rest)
{
    assert_sanitized("", "");
    assert_sanitized("\xc3\xa9\xe2\x82\xac", "\xc3\xa9\xe2\x82\xac");
    assert_sanitized("\xc3\xa9\xff!\xe2\x82", "\xc3\xa9" REPLACEMENT "!" REPLACEMENT REPLACEMENT);
    assert_sanitized("\xed\xa0\x80", REPLACEMENT REPLACEMENT REPLACEMENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_shortest_form_of_a_scalar_value_is_well_formed),
        cmocka_unit_test(a_sequence_that_is_cut_or_interrupted_is_ill_formed),
        cmocka_unit_test(text_is_valid_only_if_every_sequence_is),
        cmocka_unit_test(sanitizing_replaces_each_bad_byte_and_keeps_the_rest),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
