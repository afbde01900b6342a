#include "quic_seal.h"
#include "support.h"
#include "unit.h"

#include "net/quic/crypto_stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BYTES(text) text, sizeof(text) - 1
#define ZERO_RTT "\xd0\0\0\0\1\x08\x83\x94\xc8\xf0\x3e\x51\x57\x08\0\3abc"

static const uint8_t message[] = "\1\0\0\x3e\3\3"
                                 "thirty-two bytes that are random"
                                 "\0\0\2\x13\1\1\0\0\x13"
                                 "\0\x10\0\5\0\3\2h3"
                                 "\0\0\0\6\0\4\0\0\1a";

enum {
    MESSAGE_BYTES = sizeof message - 1
};

static struct quic_cipher *cipher;
static struct crypto_stream stream;
static struct client_hello hello;
static uint8_t datagram[2048];

/* In a block of its exact size, so that a sanitizer sees any read past the end. */
static int add(const void *bytes, size_t size)
{
    void *exact = memcpy(malloc(MAX(size, 1)), bytes, size);

    cipher = cipher ? cipher : quic_cipher_create();
    int result = crypto_stream_add(&stream, cipher, (struct quic_span){exact, size}, &hello);
    ck_assert(memcmp(exact, bytes, size) == 0);
    free(exact);
    return result;
}

static int add_frames(const void *frames, size_t size)
{
    return add(datagram, quic_seal(datagram, QUIC_VERSION_1, 0, frames, size));
}

/* A packet with a part of the hello, between a PING and padding. */
static size_t seal_part(uint8_t *out, uint32_t version, size_t offset, size_t size)
{
    uint8_t frames[128] = {1, 6, 0x40, (uint8_t)offset, 0x40, (uint8_t)size};

    memcpy(frames + 6, message + offset, size);
    return quic_seal(out, version, random_below(1 << 30), frames, size + 9);
}

static void expect_hello(int result)
{
    ck_assert_int_eq(result, 0);
    ck_assert_str_eq(hello.name, "a");
    ck_assert_uint_eq(hello.alpn_size, 3);
    crypto_stream_clear(&stream);
}

START_TEST(parts_may_overlap_repeat_and_come_in_any_order)
{
    for (unsigned round = 0; round < 200; round++) {
        uint32_t version = round % 2 ? QUIC_VERSION_2 : QUIC_VERSION_1;
        bool sent[MESSAGE_BYTES] = {0};
        int result = -EAGAIN;

        while (memchr(sent, false, sizeof sent)) {
            size_t offset = random_below(MESSAGE_BYTES);
            size_t size = random_below(30);

            size = MIN(size, MESSAGE_BYTES - offset);
            ck_assert_int_eq(result, -EAGAIN);
            memset(sent + offset, true, size);
            result = add(datagram, seal_part(datagram, version, offset, size));
        }
        expect_hello(result);
    }
}
END_TEST

START_TEST(packets_may_share_a_datagram)
{
    uint8_t *end = datagram + seal_part(datagram, QUIC_VERSION_1, 40, MESSAGE_BYTES - 40);

    ck_assert_int_eq(add(BYTES(ZERO_RTT)), -EAGAIN);
    end = mempcpy(end, BYTES(ZERO_RTT));
    end += seal_part(end, QUIC_VERSION_1, 0, 40);
    memset(end, 0, 100);
    expect_hello(add(datagram, (size_t)(end - datagram) + 100));
}
END_TEST

START_TEST(a_damaged_or_cut_packet_adds_nothing)
{
    size_t size = seal_part(datagram, QUIC_VERSION_2, 0, MESSAGE_BYTES);

    for (size_t i = 0; i < size; i++) {
        ck_assert_int_eq(add(datagram, i), -EBADMSG);
        datagram[i] ^= 4;
        ck_assert_int_eq(add(datagram, size), -EBADMSG);
        datagram[i] ^= 4;
    }
    ck_assert_uint_eq(crypto_stream_memory(&stream), 0);
    expect_hello(add(datagram, size));
}
END_TEST

START_TEST(only_the_frames_of_an_initial_are_allowed)
{
    ck_assert_int_eq(add_frames(BYTES("\2\5\0\1\0\1\1\3\5\0\0\0\7\7\7\x1c\0\0\2no\1")), -EAGAIN);
    ck_assert_int_eq(add_frames(BYTES("\x08\0")), -EPROTO);
    ck_assert_int_eq(add_frames(BYTES("\2\5\0\xff\xff\xff\xff\xff\xff\xff\xff\0")), -EPROTO);
    ck_assert_int_eq(add_frames(BYTES("\6\0\2x")), -EPROTO);
    ck_assert_int_eq(add_frames(BYTES("\x40")), -EPROTO);
}
END_TEST

START_TEST(a_repeat_must_agree)
{
    ck_assert_int_eq(add_frames(BYTES("\6\x09\2xy\6\x08\2wx")), -EAGAIN);
    ck_assert_int_eq(add_frames(BYTES("\6\7\4vwxz")), -EPROTO);
    crypto_stream_clear(&stream);
}
END_TEST

START_TEST(the_stream_has_a_limit)
{
    ck_assert_int_eq(add(datagram, seal_part(datagram, QUIC_VERSION_1, 0, 40)), -EAGAIN);
    ck_assert_int_eq(add_frames(BYTES("\6\x80\0\x4f\xff\1x")), -EAGAIN);
    ck_assert_uint_eq(stream.capacity, HELLO_MAX);
    ck_assert_int_eq(add_frames(BYTES("\6\x80\0\x50\0\1x")), -EMSGSIZE);
    ck_assert_int_eq(add_frames(BYTES("\6\xff\xff\xff\xff\xff\xff\xff\xff\1x")), -EMSGSIZE);
    expect_hello(add(datagram, seal_part(datagram, QUIC_VERSION_1, 40, MESSAGE_BYTES - 40)));
}
END_TEST

static bool may_negotiate(const char *start, size_t size, struct quic_packet *packet)
{
    memcpy(datagram, start, 10);
    return quic_take_packet(&(struct quic_span){datagram, size}, packet) &&
           quic_may_negotiate(packet);
}

START_TEST(only_a_full_first_datagram_is_offered_other_versions)
{
    uint8_t answer[QUIC_NEGOTIATION_MAX];
    struct quic_packet packet;

    ck_assert(!may_negotiate("\xc0\x1a\x2a\x3a\x4a\2to\1s", 1199, &packet));
    ck_assert(!may_negotiate("\x80\x1a\x2a\x3a\x4a\2to\1s", 1200, &packet));
    ck_assert(!may_negotiate("\xc0\0\0\0\0\2to\1s", 1200, &packet));
    ck_assert(!may_negotiate("\xf0\0\0\0\1\2to\1s", 1200, &packet));
    ck_assert(may_negotiate("\xc0\x1a\x2a\x3a\x4a\2to\1s", 1200, &packet));
    ck_assert(quic_is_trial_version(packet.version) && quic_is_trial_version(0xff00001d));
    ck_assert(!quic_is_trial_version(0x51303530));
    ck_assert_uint_eq(quic_write_negotiation(answer, &packet), 18);
    ck_assert_mem_eq(answer, "\xc0\0\0\0\0\1s\2to\0\0\0\1\x6b\x33\x43\xcf", 18);
}
END_TEST

UNIT_SUITE(quic, parts_may_overlap_repeat_and_come_in_any_order, packets_may_share_a_datagram,
           a_damaged_or_cut_packet_adds_nothing, only_the_frames_of_an_initial_are_allowed,
           a_repeat_must_agree, the_stream_has_a_limit,
           only_a_full_first_datagram_is_offered_other_versions);
