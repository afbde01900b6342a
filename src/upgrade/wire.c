#include "upgrade/wire.h"

#include <string.h>

enum {
    FAMILY_NONE = 0,
    FAMILY_UNIX = 1,
    FAMILY_IPV4 = 4,
    FAMILY_IPV6 = 6,
};

void parcel_clear(struct parcel *parcel)
{
    queue_clear(&parcel->bytes);
    queue_clear(&parcel->fds);
    parcel->failed = false;
}

static void put(struct parcel *parcel, const void *bytes, size_t size)
{
    parcel->failed = parcel->failed || !queue_append(&parcel->bytes, bytes, size);
}

void pack_number(struct parcel *parcel, uint64_t number)
{
    uint8_t bytes[10];
    size_t size = 0;

    for (; number >= 0x80; number >>= 7)
        bytes[size++] = (uint8_t)(number | 0x80);
    bytes[size++] = (uint8_t)number;
    put(parcel, bytes, size);
}

void pack_bytes(struct parcel *parcel, const void *bytes, size_t size)
{
    pack_number(parcel, size);
    put(parcel, bytes, size);
}

void pack_text(struct parcel *parcel, const char *text)
{
    text = text ? text : "";
    put(parcel, text, strlen(text) + 1);
}

void pack_ip(struct parcel *parcel, const union ip *ip)
{
    if (ip->sa.sa_family == AF_INET) {
        pack_number(parcel, FAMILY_IPV4);
        put(parcel, &ip->v4.sin_addr, sizeof ip->v4.sin_addr);
        pack_number(parcel, ip_port(ip));
    } else if (ip->sa.sa_family == AF_INET6) {
        pack_number(parcel, FAMILY_IPV6);
        put(parcel, &ip->v6.sin6_addr, sizeof ip->v6.sin6_addr);
        pack_number(parcel, ip_port(ip));
        pack_number(parcel, ip->v6.sin6_scope_id);
    } else {
        pack_number(parcel, ip->sa.sa_family == AF_UNIX ? FAMILY_UNIX : FAMILY_NONE);
    }
}

void pack_fd(struct parcel *parcel, int fd)
{
    if (fd >= 0 && !queue_append(&parcel->fds, &fd, sizeof fd))
        parcel->failed = true;
    pack_number(parcel, fd < 0 ? 0 : parcel_fd_count(parcel));
}

size_t pack_record(struct parcel *parcel, unsigned kind)
{
    pack_number(parcel, kind);
    put(parcel, &(uint32_t){0}, sizeof(uint32_t));
    return parcel->bytes.end;
}

void pack_record_end(struct parcel *parcel, size_t start)
{
    uint32_t size = htonl((uint32_t)(parcel->bytes.end - start));

    if (!parcel->failed)
        memcpy(parcel->bytes.bytes + start - sizeof size, &size, sizeof size);
}

struct unpacker unpack(struct parcel *parcel)
{
    const char *bytes = parcel->bytes.bytes ? parcel->bytes.bytes : "";

    return (struct unpacker){parcel, bytes, bytes + parcel->bytes.end};
}

/* Returns NULL when there are not so many. */
static const char *take(struct unpacker *from, size_t size)
{
    if (!unpack_expect(from, size <= (size_t)(from->end - from->at)))
        return NULL;
    from->at += size;
    return from->at - size;
}

static void take_into(struct unpacker *from, void *out, size_t size)
{
    const char *bytes = take(from, size);

    if (bytes)
        memcpy(out, bytes, size);
}

uint64_t unpack_number(struct unpacker *from, uint64_t most)
{
    uint64_t number = 0;
    uint8_t byte;

    for (unsigned shift = 0;; shift += 7) {
        byte = 0;
        take_into(from, &byte, 1);
        if (!unpack_expect(from, shift < 63 || byte <= 1))
            return 0;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return unpack_expect(from, number <= most) ? number : 0;
    }
}

const char *unpack_bytes(struct unpacker *from, size_t *size)
{
    *size = (size_t)unpack_number(from, SIZE_MAX);
    const char *bytes = take(from, *size);

    if (bytes)
        return bytes;
    *size = 0;
    return "";
}

const char *unpack_text(struct unpacker *from)
{
    const char *text = take(from, strnlen(from->at, (size_t)(from->end - from->at)) + 1);

    return text ? text : "";
}

union ip unpack_ip(struct unpacker *from)
{
    uint64_t family = unpack_number(from, FAMILY_IPV6);
    union ip ip = {0};

    if (family == FAMILY_IPV4) {
        ip.sa.sa_family = AF_INET;
        take_into(from, &ip.v4.sin_addr, sizeof ip.v4.sin_addr);
        ip_set_port(&ip, (uint16_t)unpack_number(from, UINT16_MAX));
    } else if (family == FAMILY_IPV6) {
        ip.sa.sa_family = AF_INET6;
        take_into(from, &ip.v6.sin6_addr, sizeof ip.v6.sin6_addr);
        ip_set_port(&ip, (uint16_t)unpack_number(from, UINT16_MAX));
        ip.v6.sin6_scope_id = (uint32_t)unpack_number(from, UINT32_MAX);
    } else if (unpack_expect(from, family <= FAMILY_UNIX) && family == FAMILY_UNIX) {
        ip.sa.sa_family = AF_UNIX;
    }
    return ip;
}

int unpack_fd(struct unpacker *from)
{
    uint64_t number = unpack_number(from, parcel_fd_count(from->parcel));
    if (number == 0)
        return -1;

    int *place = &parcel_fds(from->parcel)[number - 1];
    int fd = *place;
    *place = -1;
    unpack_expect(from, fd >= 0);
    return fd;
}

bool unpack_record(struct unpacker *from, unsigned kind, struct unpacker *record)
{
    while (from->at < from->end && !from->parcel->failed) {
        uint64_t found = unpack_number(from, UINT32_MAX);
        uint32_t size = 0;

        take_into(from, &size, sizeof size);
        const char *start = take(from, ntohl(size));
        if (start && found == kind) {
            *record = (struct unpacker){from->parcel, start, from->at};
            return true;
        }
    }
    return false;
}
