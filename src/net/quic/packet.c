#include "net/quic/packet.h"

#include <endian.h>
#include <string.h>

enum {
    FIXED_BIT = 0x40,
    FIRST_DATAGRAM_LEAST = 1200,
    VERSION_2_DRAFT = 0x709a50c4,
};

bool quic_take(struct quic_span *from, uint64_t size, struct quic_span *taken)
{
    if (size > from->size)
        return false;
    *taken = (struct quic_span){from->bytes, (size_t)size};
    from->bytes += size;
    from->size -= (size_t)size;
    return true;
}

bool quic_take_number(struct quic_span *from, uint64_t *number)
{
    struct quic_span digits;

    if (from->size == 0 || !quic_take(from, 1U << (from->bytes[0] >> 6), &digits))
        return false;
    *number = digits.bytes[0] & 0x3f;
    for (size_t i = 1; i < digits.size; i++)
        *number = *number << 8 | digits.bytes[i];
    return true;
}

static bool take_id(struct quic_span *from, struct quic_span *id)
{
    struct quic_span length;

    return quic_take(from, 1, &length) && quic_take(from, length.bytes[0], id);
}

static enum quic_type type_of(uint8_t first, uint32_t version)
{
    unsigned bits = first >> 4 & 3;

    if (version == QUIC_VERSION_2)
        return (enum quic_type)((bits + 3) % 4);
    return version == QUIC_VERSION_1 ? (enum quic_type)bits : QUIC_OTHER_VERSION;
}

/* The fixed bit is not looked at, since peers may agree to clear it (RFC 9287). */
bool quic_take_packet(struct quic_span *datagram, struct quic_packet *packet)
{
    struct quic_span rest = *datagram;
    struct quic_span field;
    uint32_t version;
    uint64_t length;

    if (!quic_take(&rest, 1 + sizeof version, &field) || !(field.bytes[0] & QUIC_LONG_HEADER) ||
        !take_id(&rest, &packet->destination) || !take_id(&rest, &packet->source))
        return false;
    memcpy(&version, field.bytes + 1, sizeof version);
    packet->version = be32toh(version);
    packet->type = type_of(field.bytes[0], packet->version);
    packet->number_offset = 0;
    if (packet->type != QUIC_OTHER_VERSION &&
        (packet->destination.size > QUIC_ID_MAX || packet->source.size > QUIC_ID_MAX))
        return false;
    if (packet->type == QUIC_OTHER_VERSION || packet->type == QUIC_RETRY)
        return quic_take(datagram, datagram->size, &packet->whole);

    if (packet->type == QUIC_INITIAL &&
        !(quic_take_number(&rest, &length) && quic_take(&rest, length, &field))) /* the token */
        return false;
    if (!quic_take_number(&rest, &length))
        return false;
    packet->number_offset = datagram->size - rest.size;
    return quic_take(datagram, packet->number_offset + length, &packet->whole);
}

/* Here the fixed bit is what tells QUIC from RTP. */
bool quic_may_negotiate(const struct quic_packet *packet)
{
    return packet->type == QUIC_OTHER_VERSION && packet->version != QUIC_VERSION_NEGOTIATION &&
           packet->whole.size >= FIRST_DATAGRAM_LEAST && (packet->whole.bytes[0] & FIXED_BIT);
}

bool quic_is_trial_version(uint32_t version)
{
    return (version & 0x0f0f0f0f) == 0x0a0a0a0a || version >> 8 == 0xff0000 ||
           version == VERSION_2_DRAFT;
}

static uint8_t *put_version(uint8_t *out, uint32_t version)
{
    return mempcpy(out, &(uint32_t){htobe32(version)}, sizeof version);
}

static uint8_t *put_id(uint8_t *out, struct quic_span id)
{
    *out = (uint8_t)id.size;
    return mempcpy(out + 1, id.bytes, id.size);
}

size_t quic_write_negotiation(uint8_t out[QUIC_NEGOTIATION_MAX], const struct quic_packet *request)
{
    uint8_t *end = put_version(out + 1, QUIC_VERSION_NEGOTIATION);

    out[0] = QUIC_LONG_HEADER | FIXED_BIT;
    end = put_id(put_id(end, request->source), request->destination);
    end = put_version(put_version(end, QUIC_VERSION_1), QUIC_VERSION_2);
    return (size_t)(end - out);
}
