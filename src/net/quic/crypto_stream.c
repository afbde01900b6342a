#include "net/quic/crypto_stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    FRAME_PADDING = 0,
    FRAME_PING = 1,
    FRAME_ACK = 2,
    FRAME_ACK_ECN = 3,
    FRAME_CRYPTO = 6,
    FRAME_CONNECTION_CLOSE = 0x1c,

    CAPACITY_STEP = 2048,
    PACKETS_MAX = 16, /* that are read of one datagram, which bounds what it can cost */
};

static int reserve(struct crypto_stream *stream, size_t size)
{
    if (size <= stream->capacity)
        return 0;

    size_t capacity = (size + CAPACITY_STEP - 1) / CAPACITY_STEP * CAPACITY_STEP;
    uint8_t *bytes = calloc(2, capacity);
    if (!bytes)
        return -ENOMEM;
    if (stream->bytes) {
        memcpy(bytes, stream->bytes, stream->capacity);
        memcpy(bytes + capacity, stream->bytes + stream->capacity, stream->capacity);
    }
    free(stream->bytes);
    stream->bytes = bytes;
    stream->capacity = capacity;
    return 0;
}

/* A repeat must agree with what it repeats, since the upstream might go by the other one. */
static int store(struct crypto_stream *stream, size_t offset, struct quic_span data)
{
    int error = reserve(stream, offset + MAX(data.size, 1));

    if (error)
        return error;

    uint8_t *bytes = stream->bytes + offset;
    uint8_t *has_come = bytes + stream->capacity;
    const uint8_t *repeated = memchr(has_come, true, data.size);
    for (size_t i = repeated ? (size_t)(repeated - has_come) : data.size; i < data.size; i++)
        if (has_come[i] && bytes[i] != data.bytes[i])
            return -EPROTO;
    memcpy(bytes, data.bytes, data.size);
    memset(has_come, true, data.size);
    return 0;
}

static int read_crypto(struct crypto_stream *stream, struct quic_span *frames)
{
    struct quic_span data;
    uint64_t offset;
    uint64_t size;

    if (!quic_take_number(frames, &offset) || !quic_take_number(frames, &size) ||
        !quic_take(frames, size, &data))
        return -EPROTO;
    return offset + MAX(size, 1) > HELLO_MAX ? -EMSGSIZE : store(stream, (size_t)offset, data);
}

/* Takes `count` numbers, and keeps the last. */
static bool take_numbers(struct quic_span *frames, uint64_t count, uint64_t *last)
{
    while (count > 0 && quic_take_number(frames, last))
        count--;
    return count == 0;
}

/* These are all the other frames that an Initial packet may hold. */
static bool skip_frame(struct quic_span *frames, uint64_t type)
{
    struct quic_span reason;
    uint64_t number;

    if (type == FRAME_ACK || type == FRAME_ACK_ECN)
        return take_numbers(frames, 3, &number) &&
               take_numbers(frames, 1 + 2 * number + (type == FRAME_ACK_ECN ? 3 : 0), &number);
    if (type == FRAME_CONNECTION_CLOSE)
        return take_numbers(frames, 3, &number) && quic_take(frames, number, &reason);
    return type == FRAME_PADDING || type == FRAME_PING;
}

/* Most of a packet may be padding. */
static bool find_frame(struct quic_span *frames)
{
    size_t size = 0;

    while (size < frames->size && frames->bytes[size] == FRAME_PADDING)
        size++;
    return quic_take(frames, size, &(struct quic_span){0}) && frames->size > 0;
}

static int read_frames(struct crypto_stream *stream, struct quic_span frames)
{
    int error = 0;

    for (uint64_t type; !error && find_frame(&frames);) {
        if (!quic_take_number(&frames, &type))
            return -EPROTO;
        if (type == FRAME_CRYPTO)
            error = read_crypto(stream, &frames);
        else if (!skip_frame(&frames, type))
            error = -EPROTO;
    }
    return error;
}

static bool is_same_id(struct quic_span a, struct quic_span b)
{
    return a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

static int read_packets(struct crypto_stream *stream, struct quic_cipher *cipher,
                        struct quic_span datagram)
{
    struct quic_packet first;
    struct quic_packet packet;
    struct quic_span frames;
    int result = -EBADMSG;

    for (int i = 0; i < PACKETS_MAX && quic_take_packet(&datagram, &packet); i++) {
        if (i == 0)
            first = packet;
        if (packet.version != first.version || !is_same_id(packet.destination, first.destination))
            continue;
        if (packet.type == QUIC_ZERO_RTT)
            result = 0;
        else if (quic_decrypt_initial(cipher, &packet, &frames) &&
                 (result = read_frames(stream, frames)) < 0)
            break;
    }
    return result;
}

int crypto_stream_add(struct crypto_stream *stream, struct quic_cipher *cipher,
                      struct quic_span datagram, struct client_hello *hello)
{
    int error = read_packets(stream, cipher, datagram);

    hello->name[0] = '\0';
    hello->alpn_size = 0;
    if (error || !stream->bytes)
        return error ? error : -EAGAIN;

    const uint8_t *has_come = stream->bytes + stream->capacity;
    const uint8_t *gap = memchr(has_come + stream->whole, false, stream->capacity - stream->whole);
    stream->whole = gap ? (size_t)(gap - has_come) : stream->capacity;
    return client_hello_parse_message(stream->bytes, stream->whole, hello);
}

void crypto_stream_clear(struct crypto_stream *stream)
{
    free(stream->bytes);
    *stream = (struct crypto_stream){0};
}
