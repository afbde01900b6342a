#include "unit.h"

#include "base/address.h"
#include "base/macros.h"

#include <errno.h>
#include <string.h>

START_TEST(every_kind_is_read)
{
    static const struct {
        const char *text;
        const char *ip;
        const char *name;
        enum address_kind kind;
        uint16_t port;
        uint16_t port_count;
    } cases[] = {
        {"127.0.0.1:80", "127.0.0.1:80", NULL, ADDRESS_IP, 80, 1},
        {"[::1]:65535", "[::1]:65535", NULL, ADDRESS_IP, 65535, 1},
        {"[::ffff:127.0.0.1]:80", "127.0.0.1:80", NULL, ADDRESS_IP, 80, 1},
        {"[fe80::1%lo]:80", "[fe80::1%1]:80", NULL, ADDRESS_IP, 80, 1},
        {"127.0.0.1:27000-27015", "127.0.0.1:27000", NULL, ADDRESS_IP, 27000, 16},
        {"*:1-65535", "-", NULL, ADDRESS_ANY, 1, 65535},
        {"3com.example.:80", "-", "3com.example.", ADDRESS_NAME, 80, 1},
        {"UNIX:/run/a b:c", "-", "/run/a b:c", ADDRESS_UNIX, 0, 1},
        {"systemd:web", "-", "web", ADDRESS_SYSTEMD, 0, 1},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct address address;
        const char *why;

        ck_assert_msg(address_parse(cases[i].text, &address, &why) == 0, "%s", cases[i].text);
        struct ip_text ip = ip_format(&address.ip);
        ck_assert_str_eq(ip.text, cases[i].ip);
        ck_assert_int_eq(address.kind, cases[i].kind);
        ck_assert_uint_eq(address.port, cases[i].port);
        ck_assert_uint_eq(address.port_count, cases[i].port_count);
        ck_assert_pstr_eq(address.name, cases[i].name);
        ck_assert_str_eq(address.text, cases[i].text);
        address_clear(&address);
    }
}
END_TEST

START_TEST(mistakes_are_named)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {"80", "host is missing"},
        {":80", "host is missing"},
        {"127.0.0.1", "port is missing"},
        {"127.0.0.1:", "port is missing"},
        {"[::1]", "port is missing"},
        {"[::1:80", "not closed"},
        {"::1:80", "brackets"},
        {"[127.0.0.1]:80", "not an IPv6"},
        {"[fe80::1]:80", "needs its interface"},
        {"[fe80::1%absent0]:80", "no such network interface"},
        {"[::1%lo]:80", "only a link-local"},
        {"127.0.0.1:0", "out of range"},
        {"127.0.0.1:65536", "out of range"},
        {"127.0.0.1:18446744073709551696", "out of range"},
        {"127.0.0.1:http", "not a number"},
        {"127.0.0.1:-80", "not a number"},
        {"127.0.0.1:80-", "not a number"},
        {"127.0.0.1:90-80", "backwards"},
        {"127.1:80", "not an IPv4"},
        {"127.0.0.010:80", "not an IPv4"},
        {"127.0.0.256:80", "not an IPv4"},
        {"0x7f000001:80", "not an IPv4"},
        {"a..b:80", "host name"},
        {"127.0.0.1:80 ", "space"},
        {"127.0.0.1:80,127.0.0.1:81", "comma"},
        {"tcp://127.0.0.1:80", "URL"},
        {"/run/a.sock", "unix:"},
        {"unix:", "file name is missing"},
        {"unix: /run/a", "space"},
        {"unix:@a", "abstract"},
        {"unix:/a\nb", "control character"},
        {"systemd:", "FileDescriptorName"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct address address;
        const char *why;

        ck_assert_msg(address_parse(cases[i][0], &address, &why) == -EINVAL, "%s", cases[i][0]);
        ck_assert_msg(strstr(why, cases[i][1]) && strchr(why, ';'), "%s: %s", cases[i][0], why);
    }
}
END_TEST

START_TEST(a_host_has_no_port)
{
    static const char *const right[][2] = {
        {"127.0.0.2", "127.0.0.2:0"}, {"::1", "[::1]:0"}, {"[::1]", "[::1]:0"}};
    static const char *const wrong[] = {"", "[", "[]", "127.0.0.1:80", "[::1]:80", "localhost"};
    const char *why;
    union ip ip;

    for (size_t i = 0; i < ARRAY_LENGTH(right); i++) {
        ck_assert_int_eq(address_parse_host(right[i][0], &ip, &why), 0);
        struct ip_text text = ip_format(&ip);
        ck_assert_str_eq(text.text, right[i][1]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        ck_assert_int_eq(address_parse_host(wrong[i], &ip, &why), -EINVAL);
}
END_TEST

UNIT_SUITE(address, every_kind_is_read, mistakes_are_named, a_host_has_no_port);
