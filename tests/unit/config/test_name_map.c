#include "unit.h"

#include "config/routing/name_map.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    NONE = 1000000
};

static struct name_map *example(void)
{
    static const char *const names[] = {"*.test", "*.A.test", "x.a.test."};
    struct name_map *map = name_map_create();

    for (size_t i = 0; i < 3; i++)
        ck_assert_int_eq(name_map_add(map, names[i], i), 0);
    return map;
}

static size_t closest(const struct name_map *map, const char *name)
{
    struct name_matches found = name_map_find(map, name);

    if (found.exact.count > 0)
        return found.exact.values[0];
    return found.wildcard.count > 0 ? found.wildcard.values[0] : NONE;
}

START_TEST(the_closest_name_wins)
{
    static const struct {
        const char *name;
        size_t value;
    } cases[] = {
        {"x.a.test", 2},      {"X.A.TEST.", 2},    {"y.a.test", 1},    {"a.test", 0},
        {"y.x.a.test", NONE}, {"x.ba.test", NONE}, {"\xff\n.test", 0}, {"test", NONE},
        {".test", NONE},      {"atest", NONE},     {"a.test..", NONE}, {"a.test.b", NONE},
        {".", NONE},          {"", NONE},
    };
    struct name_map *one = example();

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *name = cases[i].name;

        ck_assert_msg(closest(one, name) == cases[i].value, "%s", name);
    }
    name_map_destroy(one);
}
END_TEST

START_TEST(a_repeated_name_keeps_every_value)
{
    struct name_map *map = example();

    ck_assert_int_eq(name_map_add(map, "X.a.test", 7), 0);
    struct name_matches found = name_map_find(map, "x.a.test");
    ck_assert(found.exact.count == 2 && found.exact.values[0] == 2 && found.exact.values[1] == 7);
    ck_assert(found.wildcard.count == 1 && found.wildcard.values[0] == 1);
    name_map_destroy(map);
}
END_TEST

START_TEST(names_have_a_length_limit)
{
    struct name_map *map = name_map_create();
    char name[NAME_MAP_NAME_BYTES + 2] = "";

    ck_assert_int_eq(name_map_add(map, name, 1), -EINVAL);
    memset(name, 'a', NAME_MAP_NAME_BYTES);
    ck_assert_int_eq(name_map_add(map, name, 1), 0);
    name[NAME_MAP_NAME_BYTES] = '.';
    ck_assert_uint_eq(closest(map, name), 1);
    name[NAME_MAP_NAME_BYTES] = 'a';
    ck_assert_uint_eq(closest(map, name), NONE);
    ck_assert_int_eq(name_map_add(map, name, 2), -EINVAL);
    name_map_destroy(map);
}
END_TEST

START_TEST(many_names_stay_apart)
{
    struct name_map *map = name_map_create();
    char name[32];

    for (size_t i = 0; i < 10000; i++) {
        snprintf(name, sizeof name, "*.n%zu.test", i);
        ck_assert_int_eq(name_map_add(map, name, i), 0);
    }
    for (size_t i = 0; i < 10000; i++) {
        snprintf(name, sizeof name, "b.N%zu.test", i);
        ck_assert_uint_eq(closest(map, name), i);
    }
    name_map_destroy(map);
}
END_TEST

UNIT_SUITE(name_map, the_closest_name_wins, a_repeated_name_keeps_every_value,
           names_have_a_length_limit, many_names_stay_apart);
