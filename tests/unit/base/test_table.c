#include "support.h"
#include "unit.h"

#include "base/table.h"

/* From OpenSSL's SIPHASH with c-rounds 1 and d-rounds 3; key and message count up from 0. */
static const struct {
    size_t size;
    uint64_t hash;
} vectors[] = {
    {0, 0xabac0158050fc4dc},  {1, 0xc9f49bf37d57ca93},  {2, 0x82cb9b024dc7d44d},
    {3, 0x8bf80ab8e7ddf7fb},  {4, 0xcf75576088d38328},  {5, 0xdef9d52f49533b67},
    {6, 0xc50d2b50c59f22a7},  {7, 0xd3927d989bb11140},  {8, 0x369095118d299a8e},
    {9, 0x25a48eb36c063de4},  {10, 0x79de85ee92ff097f}, {11, 0x70c118c1f94dc352},
    {12, 0x78a384b157b4d9a2}, {13, 0x306f760c1229ffa7}, {14, 0x605aa111c0f95d34},
    {15, 0xd320d86d2a519956}, {16, 0xcc4fdd1a7d908b66}, {63, 0x9d199062b7bbb3a8},
};

START_TEST(the_hash_is_siphash_1_3)
{
    const struct hash_key key = {{0x0706050403020100, 0x0f0e0d0c0b0a0908}};
    _Alignas(8) uint8_t buffer[64];
    uint8_t *unaligned = buffer + 1;

    for (uint8_t i = 0; i < 63; i++)
        unaligned[i] = i;
    for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++)
        ck_assert_uint_eq(hash_bytes(&key, unaligned, vectors[i].size), vectors[i].hash);
}

START_TEST(each_table_has_its_own_key)
{
    struct table a;
    struct table b;

    ck_assert_int_eq(table_init(&a), 0);
    ck_assert_int_eq(table_init(&b), 0);
    ck_assert_uint_ne(hash_bytes(&a.key, "peer", 4), hash_bytes(&b.key, "peer", 4));
}

START_TEST(keys_are_bytes_with_a_length)
{
    static const char key[] = {'a', 0, 'b'};
    struct table table;
    struct table_entry shorter;
    struct table_entry longer;

    ck_assert_int_eq(table_init(&table), 0);
    ck_assert_ptr_null(table_find(&table, key, 2));
    ck_assert_int_eq(table_add(&table, &shorter, key, 2), 0);
    ck_assert_int_eq(table_add(&table, &longer, key, 3), 0);
    ck_assert_ptr_eq(table_find(&table, "a", 2), &shorter);
    ck_assert_ptr_eq(table_find(&table, "a\0b", 3), &longer);
    ck_assert_ptr_null(table_find(&table, "a\0c", 3));
    ck_assert_ptr_null(table_find(&table, "a", 1));
    table_remove(&table, &shorter);
    table_remove(&table, &longer);
}

START_TEST(random_changes_agree_with_a_model)
{
    static struct item {
        struct table_entry entry;
        unsigned key;
        bool present;
    } items[3000];
    struct table table;
    unsigned wrong = 0;

    ck_assert_int_eq(table_init(&table), 0);
    for (unsigned step = 0; step < 50000; step++) {
        unsigned key = random_below(ARRAY_LENGTH(items));
        struct item *item = &items[key];
        item->key = key;
        wrong += table_find(&table, &key, sizeof key) != (item->present ? &item->entry : NULL);
        if (item->present)
            table_remove(&table, &item->entry);
        else
            wrong += table_add(&table, &item->entry, &item->key, sizeof key) != 0;
        item->present = !item->present;
    }
    ck_assert_uint_eq(wrong, 0);

    for (size_t i = 0; i < ARRAY_LENGTH(items); i++)
        if (items[i].present)
            table_remove(&table, &items[i].entry);
    ck_assert_ptr_null(table.entries);
}

UNIT_SUITE(table, the_hash_is_siphash_1_3, each_table_has_its_own_key, keys_are_bytes_with_a_length,
           random_changes_agree_with_a_model);
