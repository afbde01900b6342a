#include "unit.h"

#include "base/address.h"
#include "base/macros.h"
#include "net/proxy_protocol.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BYTES(text) text, sizeof(text) - 1
#define V2 "\x0d\x0a\x0d\x0a\x00\x0d\x0a\x51\x55\x49\x54\x0a"
#define IPV4_ENDS "\x7f\0\0\1\x7f\0\0\2\x01\x02\0\x50"
#define LOOPBACK "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1"
#define MAPPED "\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\2"
#define WIDEST "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"

struct sample {
    const char *bytes;
    size_t size;
    const char *client; /* NULL for none */
    const char *destination;
};

static union ip ip_of(const char *text)
{
    struct address address = {0};
    const char *why;

    if (text)
        ck_assert_int_eq(address_parse(text, &address, &why), 0);
    union ip ip = address.ip;
    address_clear(&address);
    return ip;
}

/* In a block of the exact size, so that a sanitizer sees any read past the end. */
static ssize_t parse(const char *bytes, size_t size, int type, struct proxy_header *header)
{
    char *copy = size > 0 ? malloc(size) : NULL;

    if (copy)
        memcpy(copy, bytes, size);
    ssize_t result = proxy_parse(copy, size, type, header);
    free(copy);
    return result;
}

static void assert_parsed_at_every_split(const struct sample *sample)
{
    const struct proxy_header wanted = {ip_of(sample->client), ip_of(sample->destination)};
    char stream[PROXY_READ_MAX + 4];

    memcpy(stream, sample->bytes, sample->size);
    memcpy(stream + sample->size, "\r\n1", 4);
    for (size_t size = 0; size <= sample->size + 4; size++) {
        for (int datagram = 0; datagram < 2; datagram++) {
            struct proxy_header header;
            ssize_t length = size < sample->size ? -EAGAIN : (ssize_t)sample->size;

            if (datagram && (length < 0 || stream[0] == 'P'))
                length = -EPROTO;
            memset(&header, 0xff, sizeof header);
            ssize_t result = parse(stream, size, datagram ? SOCK_DGRAM : SOCK_STREAM, &header);
            if (result != length)
                ck_abort_msg("%zu of %zu bytes gave %zd", size, sample->size, result);
            if (result > 0)
                ck_assert_mem_eq(&header, &wanted, sizeof header);
        }
    }
}

START_TEST(headers_split_anywhere_are_read)
{
    static const struct sample samples[] = {
        {BYTES("PROXY TCP4 127.0.0.1 255.255.255.255 1 65535\r\n"), "127.0.0.1:1",
         "255.255.255.255:65535"},
        {BYTES("PROXY TCP6 ::1 FD00:0:0:0:0:0:0:0002 10 20\r\n"), "[::1]:10", "[fd00::2]:20"},
        {BYTES("PROXY TCP6 ::ffff:127.0.0.1 1:2:3:4:5:6:7:: 1 2\r\n"), "127.0.0.1:1",
         "[1:2:3:4:5:6:7:0]:2"},
        {BYTES("PROXY TCP6 " WIDEST " " WIDEST " 65535 65535\r\n"), "[" WIDEST "]:65535",
         "[" WIDEST "]:65535"},
        {BYTES("PROXY UNKNOWN\r\n"), NULL, NULL},
        {BYTES("PROXY UNKNOWN a\rb\n\0\r\n"), NULL, NULL},
        {BYTES("PROXY UNKNOWN " WIDEST " " WIDEST " 65535 65535\r\n"), NULL, NULL},
        {BYTES(V2 "\x21\x11\0\x0c" IPV4_ENDS), "127.0.0.1:258", "127.0.0.2:80"},
        {BYTES(V2 "\x21\x12\0\x10" IPV4_ENDS "\x04\0\1\0"), "127.0.0.1:258", "127.0.0.2:80"},
        {BYTES(V2 "\x21\x21\0\x24" LOOPBACK MAPPED "\0\1\0\2"), "[::1]:1", "127.0.0.2:2"},
        {BYTES(V2 "\x20\0\0\0"), NULL, NULL},
        {BYTES(V2 "\x20\x11\0\x0c" IPV4_ENDS), NULL, NULL},
        {BYTES(V2 "\x20\xff\0\1\0"), NULL, NULL},
        {BYTES(V2 "\x21\0\0\x0c" IPV4_ENDS), NULL, NULL},
        {BYTES(V2 "\x21\x10\0\x0c" IPV4_ENDS), NULL, NULL},
    };
    static const char of_unix[16 + 216] = V2 "\x21\x31\0\xd8/run/a";
    static const char longest[PROXY_READ_MAX] = V2 "\x21\x11\x0f\xf0" IPV4_ENDS "\x04\x0f\xe1";

    for (size_t i = 0; i < ARRAY_LENGTH(samples); i++)
        assert_parsed_at_every_split(&samples[i]);
    assert_parsed_at_every_split(&(struct sample){of_unix, sizeof of_unix, NULL, NULL});
    assert_parsed_at_every_split(
        &(struct sample){longest, sizeof longest, "127.0.0.1:258", "127.0.0.2:80"});
}
END_TEST

START_TEST(garbage_is_refused_at_its_first_wrong_byte)
{
    static const struct {
        const char *bytes;
        size_t size;
    } cases[] = {
        {BYTES("G")},
        {BYTES("p")},
        {BYTES("PROXY  ")},
        {BYTES("PROXY UD")},
        {BYTES("PROXY TCP5")},
        {BYTES("PROXY TCP4\r")},
        {BYTES("PROXY TCP4  ")},
        {BYTES("PROXY TCP4 01")},
        {BYTES("PROXY TCP4 :")},
        {BYTES("PROXY TCP4 1.256")},
        {BYTES("PROXY TCP4 1.2.3 ")},
        {BYTES("PROXY TCP4 1.2.3.4.")},
        {BYTES("PROXY TCP4 1.2.3.4\0")},
        {BYTES("PROXY TCP4 1.2.3.4 1.2.3.4\r")},
        {BYTES("PROXY TCP6 1.")},
        {BYTES("PROXY TCP6 12345")},
        {BYTES("PROXY TCP6 1::2::")},
        {BYTES("PROXY TCP6 fe80::1%")},
        {BYTES("PROXY TCP6 " WIDEST ":")},
        {BYTES("PROXY TCP6 ::1 ::1 +")},
        {BYTES("PROXY TCP6 ::1 ::1 01")},
        {BYTES("PROXY TCP6 ::1 ::1 65536")},
        {BYTES("PROXY TCP6 ::1 ::1 0\r")},
        {BYTES("PROXY TCP6 ::1 ::1 0 \r")},
        {BYTES("PROXY TCP6 ::1 ::1 0 0 ")},
        {BYTES("PROXY TCP6 ::1 ::1 0 0\n")},
        {BYTES("PROXY TCP6 ::1 ::1 0 0\r\r")},
        {BYTES("PROXY UNKNOWN " WIDEST " " WIDEST " 65535 65535\r\r")},
        {BYTES("\r\n\r\n\1")},
        {BYTES(V2 "\x11")},
        {BYTES(V2 "\x31")},
        {BYTES(V2 "\x22")},
        {BYTES(V2 "\x21\x41")},
        {BYTES(V2 "\x21\x13")},
        {BYTES(V2 "\x21\x11\0\x0b")},
        {BYTES(V2 "\x21\x22\0\x23")},
        {BYTES(V2 "\x21\x31\0\xd7")},
    };
    struct proxy_header header;

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        for (size_t size = 0; size <= cases[i].size; size++) {
            ssize_t result = parse(cases[i].bytes, size, SOCK_STREAM, &header);

            ck_assert_msg(result == (size < cases[i].size ? -EAGAIN : -EPROTO),
                          "case %zu at %zu bytes gave %zd", i, size, result);
        }
    }
}
END_TEST

START_TEST(a_header_over_the_cap_is_refused)
{
    static const char bytes[PROXY_READ_MAX + 1] = V2 "\x20\0\x0f\xf1";
    struct proxy_header header;

    ck_assert_int_eq(parse(bytes, 16, SOCK_STREAM, &header), -EMSGSIZE);
    ck_assert_int_eq(parse(bytes, 16, SOCK_DGRAM, &header), -EPROTO);
    ck_assert_int_eq(parse(bytes, sizeof bytes, SOCK_DGRAM, &header), -EMSGSIZE);
}
END_TEST

static void assert_written(const struct proxy_header *header, int type, const char *bytes,
                           size_t size)
{
    char out[PROXY_WRITE_MAX];

    ck_assert_uint_eq(proxy_write(out, bytes[0] == 'P' ? 1 : 2, type, header), size);
    ck_assert_mem_eq(out, bytes, size);
}

START_TEST(headers_are_written)
{
    static const struct sample samples[] = {
        {BYTES("PROXY TCP4 127.0.0.1 127.0.0.2 258 80\r\n"), "127.0.0.1:258", "127.0.0.2:80"},
        {BYTES("PROXY TCP6 ::ffff:127.0.0.1 ::1 1 2\r\n"), "127.0.0.1:1", "[::1]:2"},
        {BYTES("PROXY TCP6 " WIDEST " " WIDEST " 65535 65535\r\n"), "[" WIDEST "]:65535",
         "[" WIDEST "]:65535"},
        {BYTES("PROXY UNKNOWN\r\n"), NULL, NULL},
        {BYTES("PROXY UNKNOWN\r\n"), "127.0.0.1:1", NULL},
        {BYTES(V2 "\x21\x11\0\x0c" IPV4_ENDS), "127.0.0.1:258", "127.0.0.2:80"},
        {BYTES(V2 "\x21\x21\0\x24" LOOPBACK MAPPED "\0\1\0\2"), "[::1]:1", "127.0.0.2:2"},
        {BYTES(V2 "\x20\0\0\0"), NULL, NULL},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(samples); i++) {
        struct proxy_header header = {ip_of(samples[i].client), ip_of(samples[i].destination)};

        assert_written(&header, SOCK_STREAM, samples[i].bytes, samples[i].size);
    }

    struct proxy_header header = {ip_of("127.0.0.1:258"), ip_of("127.0.0.2:80")};
    assert_written(&header, SOCK_DGRAM, BYTES(V2 "\x21\x12\0\x0c" IPV4_ENDS));
    header.client.sa.sa_family = AF_UNIX;
    assert_written(&header, SOCK_STREAM, BYTES(V2 "\x20\0\0\0"));
}
END_TEST

UNIT_SUITE(proxy, headers_split_anywhere_are_read, garbage_is_refused_at_its_first_wrong_byte,
           a_header_over_the_cap_is_refused, headers_are_written);
