#include "unit.h"

#include "base/ip.h"

#include <arpa/inet.h>

/* The result is good until the fourth call after this one. */
static union ip *at(const char *host, uint16_t port)
{
    static union ip recent[4];
    static unsigned calls;
    union ip *ip = &recent[calls++ % 4];

    *ip = (union ip){0};
    if (inet_pton(AF_INET, host, &ip->v4.sin_addr) == 1) {
        ip->sa.sa_family = AF_INET;
    } else {
        ck_assert_int_eq(inet_pton(AF_INET6, host, &ip->v6.sin6_addr), 1);
        ip->sa.sa_family = AF_INET6;
    }
    ip_set_port(ip, port);
    return ip;
}

static void assert_format(const union ip *ip, const char *expected)
{
    struct ip_text actual = ip_format(ip);
    ck_assert_str_eq(actual.text, expected);
}

START_TEST(ports_and_lengths_are_the_kernels)
{
    ck_assert_uint_eq(at("127.0.0.1", 258)->v4.sin_port, htons(258));
    ck_assert_uint_eq(at("::1", 258)->v6.sin6_port, htons(258));
    ck_assert_uint_eq(ip_port(at("127.0.0.1", 65534)), 65534);
    ck_assert_uint_eq(ip_port(at("::1", 1)), 1);
    ck_assert_uint_eq(ip_length(at("127.0.0.1", 1)), sizeof(struct sockaddr_in));
    ck_assert_uint_eq(ip_length(at("::1", 1)), sizeof(struct sockaddr_in6));
}

START_TEST(equality_sees_family_host_port_and_zone)
{
    ck_assert(ip_equal(at("127.0.0.1", 1), at("127.0.0.1", 1)));
    ck_assert(!ip_equal(at("127.0.0.1", 1), at("127.0.0.1", 2)));
    ck_assert(ip_same_host(at("127.0.0.1", 1), at("127.0.0.1", 2)));
    ck_assert(!ip_same_host(at("127.0.0.1", 1), at("127.0.0.2", 1)));
    ck_assert(!ip_same_host(at("0.0.0.0", 1), at("::", 1)));
    ck_assert(!ip_same_host(at("::1", 1), at("::2", 1)));

    union ip zoned = *at("fe80::1", 1);
    ck_assert(ip_equal(&zoned, at("fe80::1", 1)));
    zoned.v6.sin6_scope_id = 2;
    ck_assert(!ip_equal(&zoned, at("fe80::1", 1)));
}

START_TEST(addresses_are_classified)
{
    static const struct {
        const char *host;
        bool wildcard, loopback, group;
    } cases[] = {
        {"0.0.0.0", .wildcard = true},      {"::", .wildcard = true},
        {"127.0.0.1", .loopback = true},    {"127.255.0.9", .loopback = true},
        {"::1", .loopback = true},          {"224.0.0.1", .group = true},
        {"239.255.255.255", .group = true}, {"255.255.255.255", .group = true},
        {"ff02::1", .group = true},         {.host = "128.0.0.1"},
        {.host = "223.255.255.255"},        {.host = "fe80::1"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        const union ip *ip = at(cases[i].host, 80);
        ck_assert_msg(ip_is_wildcard(ip) == cases[i].wildcard, "%s", cases[i].host);
        ck_assert_msg(ip_is_loopback(ip) == cases[i].loopback, "%s", cases[i].host);
        ck_assert_msg(ip_is_group(ip) == cases[i].group, "%s", cases[i].host);
    }
    const union ip none = {0};
    ck_assert(!ip_is_wildcard(&none) && !ip_is_loopback(&none) && !ip_is_group(&none));
}

START_TEST(a_wildcard_covers_its_own_family_and_port)
{
    ck_assert(ip_covers(at("0.0.0.0", 80), at("127.0.0.1", 80)));
    ck_assert(ip_covers(at("::", 80), at("::1", 80)));
    ck_assert(ip_covers(at("::1", 80), at("::1", 80)));
    ck_assert(!ip_covers(at("0.0.0.0", 80), at("127.0.0.1", 81)));
    ck_assert(!ip_covers(at("::", 80), at("127.0.0.1", 80)));
    ck_assert(!ip_covers(at("127.0.0.1", 80), at("127.0.0.2", 80)));
}

START_TEST(only_mapped_addresses_are_unmapped)
{
    union ip mapped = *at("::ffff:127.0.0.9", 53);
    union ip native = *at("::1", 53);
    ip_unmap(&mapped);
    ip_unmap(&native);
    ck_assert_mem_eq(&mapped, at("127.0.0.9", 53), sizeof mapped);
    ck_assert_mem_eq(&native, at("::1", 53), sizeof native);
}

START_TEST(every_kind_is_formatted)
{
    assert_format(at("127.0.0.1", 80), "127.0.0.1:80");
    assert_format(at("::1", 80), "[::1]:80");
    assert_format(&(union ip){0}, "-");
    assert_format(&(union ip){.sa.sa_family = AF_UNIX}, "unix");

    union ip *longest = at("fe80:1111:2222:3333:4444:5555:6666:7777", 65535);
    longest->v6.sin6_scope_id = UINT32_MAX;
    assert_format(longest, "[fe80:1111:2222:3333:4444:5555:6666:7777%4294967295]:65535");
}

UNIT_SUITE(ip, ports_and_lengths_are_the_kernels, equality_sees_family_host_port_and_zone,
           addresses_are_classified, a_wildcard_covers_its_own_family_and_port,
           only_mapped_addresses_are_unmapped, every_kind_is_formatted);
