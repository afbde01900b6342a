#include "unit.h"

#include "base/address.h"
#include "base/cidr.h"
#include "base/macros.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    SEEDS = 60,
    BLOCKS_MAX = 400
};

static void add(struct cidr_set *set, const char *text)
{
    const char *why = "out of memory";

    if (cidr_set_add(set, text, &why) < 0)
        ck_abort_msg("%s: %s", text, why);
}

START_TEST(a_block_holds_its_own_addresses)
{
    static const struct {
        const char *block;
        const char *host;
        bool held;
    } cases[] = {
        {"10.0.0.0/8", "10.0.0.0", true},
        {"10.0.0.0/8", "10.255.255.255", true},
        {"10.0.0.0/8", "9.255.255.255", false},
        {"10.0.0.0/8", "11.0.0.0", false},
        {"10.0.0.0/8", "::10.0.0.1", false},
        {"127.0.0.1", "127.0.0.1", true},
        {"127.0.0.1", "127.0.0.2", false},
        {"0.0.0.0/0", "255.255.255.255", true},
        {"0.0.0.0/0", "::1", false},
        {"::/0", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", true},
        {"::/0", "127.0.0.1", false},
        {"::ffff:10.0.0.0/104", "10.1.2.3", true},
        {"::ffff:10.0.0.0/104", "11.0.0.0", false},
        {"::ffff:0:0/96", "127.0.0.1", true},
        {"::ffff:127.0.0.1", "127.0.0.1", true},
        {"[::1]", "::1", true},
        {"[FD00::]/8", "fdff::1", true},
        {"fe80::/10", "fe80::1%1", true},
        {"unix", "127.0.0.1", false},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct cidr_set *set = cidr_set_create();
        const char *why;
        union ip ip;

        add(set, cases[i].block);
        ck_assert_int_eq(cidr_set_seal(set), 0);
        ck_assert_int_eq(address_parse_host(cases[i].host, &ip, &why), 0);
        ck_assert_msg(cidr_set_contains(set, &ip) == cases[i].held, "%s in %s", cases[i].host,
                      cases[i].block);
        ck_assert(cidr_set_contains(set, &(union ip){.sa.sa_family = AF_UNIX}) ==
                  (strcmp(cases[i].block, "unix") == 0));
        ck_assert(!cidr_set_contains(set, &(union ip){0}));
        cidr_set_destroy(set);
    }
}
END_TEST

START_TEST(wrong_blocks_say_why)
{
    static const char *const cases[][2] = {
        {"", "not an IP address"},
        {"/8", "not an IP address"},
        {"all", "0.0.0.0/0"},
        {"10/8", "four numbers"},
        {"010.0.0.0/8", "leading zeros"},
        {"10.0.0.1/8", "bits are set"},
        {"fd00::1/64", "bits are set"},
        {"fd01::/8", "bits are set"},
        {"10.0.0.0/", "0 to 32"},
        {"10.0.0.0/33", "0 to 32"},
        {"10.0.0.0/-8", "0 to 32"},
        {"10.0.0.0/4294967304", "0 to 32"},
        {"10.0.0.0/255.0.0.0", "0 to 32"},
        {"::/129", "0 to 128"},
        {"::ffff:10.0.0.0/8", "96 to 128"},
        {"127.0.0.1:80", "no port"},
        {"[::1]:80", "no port"},
        {"[::1", "IPv6"},
        {"1111:2222:3333:4444:5555:6666:7777:8888:9999:0000", "IPv6"},
        {"fe80::1%lo", "remove the %"},
        {"127.0.0.1, ::1", "each on its own"},
        {"unix:/run/a", "just unix"},
    };
    struct cidr_set *set = cidr_set_create();

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const char *why = "accepted";
        int error = cidr_set_add(set, cases[i][0], &why);

        ck_assert_msg(error == -EINVAL && strstr(why, cases[i][1]), "%s: %s", cases[i][0], why);
    }
    cidr_set_destroy(set);
}
END_TEST

struct block {
    uint8_t bytes[16];
    unsigned prefix;
};

static unsigned draw(uint64_t *state, unsigned count)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(*state >> 33) % count;
}

/* Replaces the bits from `first` on with zeros, or with ones or random ones. */
static void fill(struct block *block, unsigned first, unsigned (*bit)(uint64_t *), uint64_t *state)
{
    for (unsigned i = first; i < 8 * sizeof block->bytes; i++) {
        block->bytes[i / 8] &= (uint8_t)(0xFFU ^ (0x80U >> i % 8));
        if (bit)
            block->bytes[i / 8] |= (uint8_t)(bit(state) << (7 - i % 8));
    }
}

static unsigned random_bit(uint64_t *state)
{
    return draw(state, 2);
}

static unsigned one_bit(uint64_t *state)
{
    (void)state;
    return 1;
}

static bool scan(const struct block *blocks, size_t count, const uint8_t *bytes)
{
    for (const struct block *block = blocks; block < blocks + count; block++) {
        unsigned whole = block->prefix / 8;
        unsigned rest = block->prefix % 8;

        if (memcmp(block->bytes, bytes, whole) == 0 &&
            (rest == 0 || (block->bytes[whole] ^ bytes[whole]) >> (8 - rest) == 0))
            return true;
    }
    return false;
}

/* Each block shares a random number of bits with an earlier one, which gives clusters of all sizes.
 */
static void compare_with_scan(unsigned seed, sa_family_t family, unsigned bits)
{
    unsigned (*const fillers[])(uint64_t *) = {NULL, one_bit, random_bit};
    struct block blocks[BLOCKS_MAX] = {0};
    struct cidr_set *set = cidr_set_create();
    uint64_t state = seed;
    unsigned count = 1 + draw(&state, BLOCKS_MAX);

    for (unsigned i = 0; i < count; i++) {
        char host[INET6_ADDRSTRLEN];
        char text[2 * INET6_ADDRSTRLEN];
        unsigned shared = i > 0 ? draw(&state, bits) : 0;

        blocks[i] = blocks[draw(&state, i + 1) / (1 + seed % 8)];
        blocks[i].prefix = bits - draw(&state, 1 + draw(&state, bits - shared));
        fill(&blocks[i], shared, random_bit, &state);
        blocks[i].bytes[0] |= 1; /* never a mapped address */
        fill(&blocks[i], blocks[i].prefix, NULL, &state);
        snprintf(text, sizeof text, "%s/%u", inet_ntop(family, blocks[i].bytes, host, sizeof host),
                 blocks[i].prefix);
        add(set, text);
    }
    ck_assert_int_eq(cidr_set_seal(set), 0);

    for (unsigned i = 0; i < 6 * count; i++) {
        struct block probe = blocks[i / 6];
        union ip ip = {.sa.sa_family = family};

        /* The block's ends and inside, and then those of a larger block around it. */
        fill(&probe, i % 6 < 3 ? probe.prefix : draw(&state, probe.prefix), fillers[i % 3], &state);
        if (family == AF_INET)
            memcpy(&ip.v4.sin_addr, probe.bytes, sizeof ip.v4.sin_addr);
        else
            memcpy(&ip.v6.sin6_addr, probe.bytes, sizeof ip.v6.sin6_addr);
        if (cidr_set_contains(set, &ip) != scan(blocks, count, probe.bytes))
            ck_abort_msg("seed %u: %s", seed, ip_format(&ip).text);
    }
    cidr_set_destroy(set);
}

START_TEST(random_sets_agree_with_a_scan)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        compare_with_scan(seed, AF_INET, 32);
        compare_with_scan(seed, AF_INET6, 128);
    }
}
END_TEST

START_TEST(a_large_set_has_every_gap)
{
    const uint32_t base = 10U << 24;
    const uint32_t end = base + 300000;
    struct cidr_set *set = cidr_set_create();
    union ip ip = {.sa.sa_family = AF_INET};

    for (uint32_t host = base; host < end; host += 3)
        add(set, inet_ntoa((struct in_addr){htonl(host)}));
    add(set, "255.255.255.255");
    ck_assert_int_eq(cidr_set_seal(set), 0);
    for (uint32_t host = base - 9; host < end + 9; host++) {
        ip.v4.sin_addr.s_addr = htonl(host);
        if (cidr_set_contains(set, &ip) != (host >= base && host < end && (host - base) % 3 == 0))
            ck_abort_msg("%s", ip_format(&ip).text);
    }
    cidr_set_destroy(set);
}
END_TEST

UNIT_SUITE(cidr, a_block_holds_its_own_addresses, wrong_blocks_say_why,
           random_sets_agree_with_a_scan, a_large_set_has_every_gap);
