/*
 * An input is a datagram. It is also the frames of some Initial packets, each led by a byte with
 * their length in fours. Those are encrypted here, or no input would get past the decryption.
 */
#include "../unit/net/quic_seal.h"
#include "fuzz.h"

#include "net/quic/crypto_stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    PACKETS_MAX = 8,
    PACKET_MAX = 4 * UINT8_MAX + SEAL_OVERHEAD,
};

struct verdict {
    int error;
    struct client_hello hello;
};

static struct quic_cipher *cipher;

static struct verdict add(struct crypto_stream *stream, const uint8_t *bytes, size_t size)
{
    void *copy = fuzz_copy(bytes, size);
    struct verdict verdict;

    memset(&verdict, 'x', sizeof verdict);
    verdict.error =
        crypto_stream_add(stream, cipher, (struct quic_span){copy, size}, &verdict.hello);
    free(copy);
    REQUIRE(stream->whole <= stream->capacity && stream->capacity <= HELLO_MAX);
    REQUIRE(strnlen(verdict.hello.name, HELLO_NAME_BYTES) < (verdict.error ? 1 : HELLO_NAME_BYTES));
    REQUIRE(verdict.hello.alpn_size <= (verdict.error ? 0 : HELLO_ALPN_BYTES));
    return verdict;
}

/* Goes on to the first verdict, as the daemon does. */
static struct verdict add_packets(struct quic_span input, uint32_t version, bool backwards)
{
    struct quic_span frames[PACKETS_MAX];
    struct crypto_stream stream = {0};
    struct verdict verdict = {.error = -EAGAIN};
    uint8_t packet[PACKET_MAX];
    uint32_t count = 0;

    for (struct quic_span length; count < PACKETS_MAX && quic_take(&input, 1, &length); count++)
        quic_take(&input, MIN(4 * (size_t)length.bytes[0], input.size), &frames[count]);
    for (uint32_t i = 0; i < count && verdict.error == -EAGAIN; i++) {
        struct quic_span next = frames[backwards ? count - 1 - i : i];

        verdict = add(&stream, packet, quic_seal(packet, version, i, next.bytes, next.size));
        REQUIRE(verdict.error != -EBADMSG);
    }
    crypto_stream_clear(&stream);
    return verdict;
}

void fuzz_prepare(const char *program)
{
    static const uint8_t parts[] =
        "\x09\1\6\x26\x1c"
        "\0\0\2\x13\1\1\0\0\x13\0\x10\0\5\0\3\2h3\0\0\0\6\0\4\0\0\1a\0\0\0\0"
        "\x0c\2\0\0\0\0\6\0\x26\1\0\0\x3e\3\3"
        "thirty-two bytes that are random\0\0";
    struct quic_span input = {parts, sizeof parts - 1};
    uint8_t packet[PACKET_MAX];

    (void)program;
    cipher = quic_cipher_create();
    REQUIRE(strcmp(add_packets(input, QUIC_VERSION_1, false).hello.name, "a") == 0);
    fuzz_seed(input.bytes, input.size);
    fuzz_seed(packet, quic_seal(packet, QUIC_VERSION_1, 0, parts + 1, 36));
    fuzz_seed(packet, quic_seal(packet, QUIC_VERSION_2, 0, parts + 1, 36));
}

static void check_datagram(const uint8_t *data, size_t size)
{
    struct crypto_stream stream = {0};
    uint8_t answer[QUIC_NEGOTIATION_MAX];
    struct quic_packet packet;

    add(&stream, data, size);
    crypto_stream_clear(&stream);
    for (struct quic_span rest = {data, size}; quic_take_packet(&rest, &packet);) {
        REQUIRE(packet.whole.bytes + packet.whole.size == rest.bytes);
        REQUIRE(packet.whole.size > 0 && packet.number_offset <= packet.whole.size);

        size_t answer_size = quic_write_negotiation(answer, &packet);
        REQUIRE(!quic_may_negotiate(&packet) || answer_size < size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct quic_span input = {data, size};
    struct verdict forwards = add_packets(input, QUIC_VERSION_1, false);
    struct verdict backwards = add_packets(input, QUIC_VERSION_2, true);

    /* Whether frames are enough for a verdict does not depend on their order. */
    REQUIRE((forwards.error == -EAGAIN) == (backwards.error == -EAGAIN));
    check_datagram(data, size);
    return 0;
}
