#include "support.h"
#include "unit.h"

#include "net/tls/client_hello.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#define BYTES(text) text, sizeof(text) - 1
#define NAME_A "\0\0\0\6\0\4\0\0\1a"
#define ALPN_H2_H3 "\0\x10\0\x08\0\6\2h2\2h3"

struct bytes {
    size_t size;
    uint8_t at[2 * HELLO_MAX];
};

static struct bytes message;
static struct bytes wire;
static struct client_hello hello;

static void put(struct bytes *bytes, const void *data, size_t size)
{
    memcpy(bytes->at + bytes->size, data, size);
    bytes->size += size;
}

static void put_length(struct bytes *bytes, size_t length)
{
    put(bytes, (uint8_t[]){(uint8_t)(length >> 8), (uint8_t)length}, 2);
}

static void make_with_openssl(int version, const char *server_name)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = SSL_new(context);
    BIO *out = BIO_new(BIO_s_mem());
    char *record;

    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), out);
    SSL_set_max_proto_version(ssl, version);
    /* The post-quantum key share of OpenSSL 3.5 would make every cut take too long to try. */
    ck_assert(SSL_set1_groups_list(ssl, "X25519"));
    if (*server_name)
        ck_assert(SSL_set_tlsext_host_name(ssl, server_name));
    ck_assert_int_eq(SSL_get_error(ssl, SSL_connect(ssl)), SSL_ERROR_WANT_READ);
    size_t size = (size_t)BIO_get_mem_data(out, &record);
    message.size = 0;
    put(&message, record + 5, size - 5);
    SSL_free(ssl);
    SSL_CTX_free(context);
}

/* The extensions follow one of padding. */
static void make_up(size_t padding, const char *extensions, size_t size)
{
    message = (struct bytes){.size = 4 + 34, .at = {1}};
    put(&message, BYTES("\0\0\2\x13\1\1\0"));
    put_length(&message, 4 + padding + size);
    put(&message, BYTES("\0\x15"));
    put_length(&message, padding);
    message.size += padding;
    put(&message, extensions, size);
    message.at[2] = (uint8_t)((message.size - 4) >> 8);
    message.at[3] = (uint8_t)(message.size - 4);
}

static void cut_into_records(size_t first, size_t others)
{
    wire.size = 0;
    for (size_t at = 0, size = first; at < message.size; at += size, size = others) {
        if (size > message.size - at)
            size = message.size - at;
        put(&wire, BYTES("\x16\3\1"));
        put_length(&wire, size);
        put(&wire, message.at + at, size);
    }
}

/* In a block of its exact size, so that a sanitizer sees any read past the end. */
static int parse(const void *bytes, size_t size)
{
    void *exact = malloc(size ? size : 1);

    memcpy(exact, bytes, size);
    memset(&hello, 'x', sizeof hello);
    int result = client_hello_parse(exact, size, &hello);
    free(exact);
    if (result != 0 && (hello.name[0] != '\0' || hello.alpn_size > 0))
        ck_abort_msg("a name came with error %d", result);
    return result;
}

static int parse_in_records(size_t size)
{
    cut_into_records(size, size);
    return parse(wire.at, wire.size);
}

static void expect_only_when_whole(const char *expected)
{
    size_t size = 0;

    while (size < wire.size && parse(wire.at, size) == -EAGAIN)
        size++;
    ck_assert_uint_eq(size, wire.size);
    ck_assert_int_eq(parse(wire.at, size), 0);
    ck_assert_str_eq(hello.name, expected);
}

START_TEST(openssl_hellos_may_be_cut_anywhere)
{
    char longest[HELLO_NAME_BYTES] = "";
    const char *names[] = {"", "A.example.test", longest};

    memset(longest, 'n', sizeof longest - 1);
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(names); i++) {
        make_with_openssl(i % 2 ? TLS1_2_VERSION : TLS1_3_VERSION, names[i / 2]);
        for (size_t first = 1; first <= message.size; first++) {
            cut_into_records(first, message.size);
            expect_only_when_whole(names[i / 2]);
        }
        cut_into_records(1, 1);
        expect_only_when_whole(names[i / 2]);
    }
}
END_TEST

START_TEST(the_name_may_come_last_and_other_records_may_follow)
{
    make_up(2000, BYTES(NAME_A));
    cut_into_records(1400, 1400);
    expect_only_when_whole("a");
    put(&wire, BYTES("\x17\3\3\0\1x"));
    ck_assert_int_eq(parse(wire.at, wire.size), 0);
}
END_TEST

START_TEST(a_hello_needs_no_extensions)
{
    make_up(0, BYTES(""));
    message.size -= 6;
    message.at[3] -= 6;
    cut_into_records(message.size, 0);
    expect_only_when_whole("");
}
END_TEST

START_TEST(other_protocols_are_told_at_once)
{
    ck_assert_int_eq(parse(BYTES("G")), -EPROTO);
    ck_assert_int_eq(parse(BYTES("\x16\xfe")), -EPROTO);
    ck_assert_int_eq(parse(BYTES("\x16\3\1\0\0")), -EPROTO);
    ck_assert_int_eq(parse(BYTES("\x16\3\1\x40\1")), -EPROTO);
    ck_assert_int_eq(parse(BYTES("\x16\3\1\0\x40\2")), -EPROTO);
    ck_assert_int_eq(parse(BYTES("\x16\3\1\0\1\1\x17")), -EPROTO);
    ck_assert_int_eq(parse(BYTES("\x16\3\1\0\4\1\0\0\0")), -EPROTO);
}
END_TEST

START_TEST(hostile_extensions_are_refused)
{
    static const struct {
        const char *bytes;
        size_t size;
    } cases[] = {
        {BYTES(NAME_A NAME_A)},
        {BYTES(NAME_A "\0")},
        {BYTES(NAME_A "\0\1\0\1")},
        {BYTES("\0\0\0\0")},
        {BYTES("\0\0\0\5\0\3\0\0\0")},
        {BYTES("\0\0\0\6\0\4\1\0\1x")},
        {BYTES("\0\0\0\6\0\4\0\0\2x")},
        {BYTES("\0\0\0\6\0\5\0\0\1x")},
        {BYTES("\0\0\0\x08\0\6\0\0\3x\0y")},
        {BYTES("\0\0\0\x0a\0\x08\0\0\1x\0\0\1y")},
    };
    char overlong[9 + HELLO_NAME_BYTES] = "\0\0\1\5\1\3\0\1\0";

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        make_up(0, cases[i].bytes, cases[i].size);
        ck_assert_msg(parse_in_records(7) == -EPROTO, "case %zu", i);
    }
    memset(overlong + 9, 'x', HELLO_NAME_BYTES);
    make_up(0, overlong, sizeof overlong);
    ck_assert_int_eq(parse_in_records(1000), -EPROTO);
}
END_TEST

START_TEST(protocols_are_listed_however_the_hello_is_cut)
{
    make_up(0, BYTES(ALPN_H2_H3 NAME_A));
    for (size_t size = 1; size <= message.size; size++) {
        ck_assert_int_eq(parse_in_records(size), 0);
        ck_assert_uint_eq(hello.alpn_size, 6);
        ck_assert_mem_eq(hello.alpn, "\2h2\2h3", 6);
    }
}
END_TEST

START_TEST(a_bad_list_of_protocols_leaves_the_name)
{
    static const struct {
        const char *bytes;
        size_t size;
    } cases[] = {
        {BYTES(ALPN_H2_H3 ALPN_H2_H3 NAME_A)},  {BYTES("\0\x10\0\0" NAME_A)},
        {BYTES("\0\x10\0\6\0\4\2h2\0" NAME_A)}, {BYTES("\0\x10\0\7\0\5\2h2\2h" NAME_A)},
        {BYTES("\0\x10\0\5\0\4\2h2" NAME_A)},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        make_up(0, cases[i].bytes, cases[i].size);
        ck_assert_msg(parse_in_records(7) == 0 && hello.alpn_size == 0, "case %zu", i);
        ck_assert_str_eq(hello.name, "a");
    }
}
END_TEST

START_TEST(only_whole_protocols_are_kept)
{
    char extension[6 + 3 * 200] = "\0\x10\2\x5a\2\x58";

    memset(extension + 6, 199, sizeof extension - 6);
    make_up(0, extension, sizeof extension);
    ck_assert_int_eq(parse_in_records(1000), 0);
    ck_assert_uint_eq(hello.alpn_size, 400);
}
END_TEST

START_TEST(a_message_needs_no_records)
{
    make_up(17000, BYTES(NAME_A));
    ck_assert_int_eq(client_hello_parse_message(message.at, message.size - 1, &hello), -EAGAIN);
    ck_assert_int_eq(client_hello_parse_message(message.at, message.size, &hello), 0);
    ck_assert_str_eq(hello.name, "a");
}
END_TEST

START_TEST(the_limit_counts_the_headers_of_records)
{
    make_up(0, BYTES(NAME_A));
    size_t padding = HELLO_MAX - 10 - message.size;

    make_up(padding, BYTES(NAME_A));
    ck_assert_int_eq(parse_in_records(1 << 14), 0);
    ck_assert_uint_eq(wire.size, HELLO_MAX);
    make_up(padding + 1, BYTES(NAME_A));
    ck_assert_int_eq(parse_in_records(1 << 14), -EMSGSIZE);

    make_up(4000, BYTES(NAME_A));
    cut_into_records(1, 1);
    ck_assert_int_eq(parse(wire.at, HELLO_MAX), -EMSGSIZE);
    ck_assert_int_eq(parse(BYTES("\x16\3\1\x40\0\1\xff\xff\xff")), -EMSGSIZE);
}
END_TEST

/* A caller whose buffer is full must never be told to wait. */
START_TEST(damage_anywhere_gets_a_verdict)
{
    make_with_openssl(TLS1_3_VERSION, "a.example.test");
    for (unsigned round = 0; round < 20000; round++) {
        cut_into_records(1 + random_below(300), 1 + random_below(300));
        wire.at[random_below((unsigned)wire.size)] = (uint8_t)random_below(256);
        parse(wire.at, wire.size);

        int result = parse(wire.at, HELLO_MAX);
        ck_assert(result == 0 || result == -EPROTO || result == -EMSGSIZE);
        ck_assert_ptr_nonnull(memchr(hello.name, '\0', sizeof hello.name));
    }
}
END_TEST

UNIT_SUITE(hello, openssl_hellos_may_be_cut_anywhere,
           the_name_may_come_last_and_other_records_may_follow, a_hello_needs_no_extensions,
           other_protocols_are_told_at_once, hostile_extensions_are_refused,
           protocols_are_listed_however_the_hello_is_cut, a_bad_list_of_protocols_leaves_the_name,
           only_whole_protocols_are_kept, a_message_needs_no_records,
           the_limit_counts_the_headers_of_records, damage_anywhere_gets_a_verdict);
