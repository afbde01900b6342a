#include "unit.h"

#include "base/macros.h"
#include "base/text.h"

#include <string.h>

START_TEST(printable_text_is_kept)
{
    const char *text = "db \\ \"caf\xc3\xa9\" \xe6\x97\xa5 \xf0\x9f\x98\x80";
    char out[64];

    ck_assert_uint_eq(text_escape(out, sizeof out, text), strlen(text));
    ck_assert_str_eq(out, text);
    ck_assert(text_is_plain(text));
}
END_TEST

START_TEST(controls_and_broken_utf8_are_escaped)
{
    static const char *const cases[][2] = {
        {"a\nb", "a\\x0ab"},
        {"\x1b[0m\x7f", "\\x1b[0m\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                   /* C1 */
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},          /* line separator */
        {"\xe2\x80\x8f", "\\xe2\\x80\\x8f"},          /* right-to-left mark */
        {"\xe9t\xe9", "\\xe9t\\xe9"},                 /* Latin-1 */
        {"\xc0\xaf", "\\xc0\\xaf"},                   /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* past U+10FFFF */
        {"\xe6\x97", "\\xe6\\x97"},                   /* cut short */
    };
    char out[64];

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        text_escape(out, sizeof out, cases[i][0]);
        ck_assert_str_eq(out, cases[i][1]);
        ck_assert(!text_is_plain(cases[i][0]));
    }
}
END_TEST

START_TEST(a_full_buffer_ends_at_a_whole_character)
{
    static const size_t lengths[] = {0, 1, 1, 3, 3, 3, 3, 7};

    for (size_t size = 1; size <= ARRAY_LENGTH(lengths); size++) {
        char out[16];

        memset(out, '#', sizeof out);
        ck_assert_uint_eq(text_escape(out, size, "a\xc3\xa9\n"), lengths[size - 1]);
        ck_assert_uint_eq(strlen(out), lengths[size - 1]);
        ck_assert_int_eq(out[size], '#');
    }
}
END_TEST

UNIT_SUITE(text, printable_text_is_kept, controls_and_broken_utf8_are_escaped,
           a_full_buffer_ends_at_a_whole_character);
