#include "net/proxy_protocol.h"

#include "base/macros.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define V1_UNKNOWN "PROXY UNKNOWN"
#define V2_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"

enum {
    V1_BYTES_MAX = 107
};

/* Offsets in a version 2 header. */
enum {
    V2_AT_COMMAND = sizeof V2_SIGNATURE - 1,
    V2_AT_PROTOCOL,
    V2_AT_LENGTH,
    V2_AT_ADDRESSES = V2_AT_LENGTH + 2
};

/* With the version in the high half. */
enum {
    V2_LOCAL = 0x20,
    V2_PROXY = 0x21
};

/* The high half of the protocol byte. */
enum {
    V2_NO_FAMILY,
    V2_INET,
    V2_INET6,
    V2_UNIX
};

/* Its low half. */
enum {
    V2_NO_TRANSPORT,
    V2_STREAM,
    V2_DGRAM
};

enum {
    TLV_HEAD_BYTES = 3, /* the type and the length */
    TLV_ALPN = 0x01,
    TLV_AUTHORITY = 0x02,
    TLV_CRC32C = 0x03,
    TLV_NOOP = 0x04,
    TLV_SSL = 0x20,
    TLV_SSL_VERSION = 0x21,
    TLV_SSL_CN = 0x22,
};

/* The flags that begin TLV_SSL. */
enum {
    CLIENT_SSL = 1,
    CLIENT_CERT_CONN = 2,
    CLIENT_CERT_SESS = 4
};

static const uint8_t v2_address_bytes[] = {[V2_INET] = 12, [V2_INET6] = 36, [V2_UNIX] = 216};

/* Each take_ function returns 0 after moving on, -EAGAIN or -EPROTO. */
struct cursor {
    const char *at;
    const char *end;
};

static int take_bytes(struct cursor *cursor, const char *wanted, size_t length)
{
    size_t present = MIN(length, (size_t)(cursor->end - cursor->at));

    if (memcmp(cursor->at, wanted, present) != 0)
        return -EPROTO;
    if (present < length)
        return -EAGAIN;
    cursor->at += length;
    return 0;
}

static int take_text(struct cursor *cursor, const char *wanted)
{
    return take_bytes(cursor, wanted, strlen(wanted));
}

static void *host_of(union ip *ip)
{
    return ip->sa.sa_family == AF_INET ? (void *)&ip->v4.sin_addr : (void *)&ip->v6.sin6_addr;
}

/* With the space after it. `ip` has its family already. */
static int take_host(struct cursor *cursor, union ip *ip)
{
    /* Every beginning of an address becomes a whole one with one of these. */
    static const char endings[][8] = {"",    ":",    "::",    "0",      ".0",
                                      "0.0", ".0.0", "0.0.0", ".0.0.0", "0.0.0.0"};
    char host[INET6_ADDRSTRLEN + sizeof endings[0]];
    const char *space = memchr(cursor->at, ' ', (size_t)(cursor->end - cursor->at));
    size_t length = (size_t)((space ? space : cursor->end) - cursor->at);

    if (length >= INET6_ADDRSTRLEN || memchr(cursor->at, '\0', length))
        return -EPROTO;
    memcpy(host, cursor->at, length);
    for (size_t i = 0; i < (space ? 1 : ARRAY_LENGTH(endings)); i++) {
        memcpy(host + length, endings[i], sizeof endings[i]);
        if (inet_pton(ip->sa.sa_family, host, host_of(ip)) == 1) {
            cursor->at += length;
            return take_text(cursor, " ");
        }
    }
    return -EPROTO;
}

static int take_port(struct cursor *cursor, union ip *ip, const char *after)
{
    const char *start = cursor->at;
    unsigned port = 0;

    for (; cursor->at < cursor->end && *cursor->at >= '0' && *cursor->at <= '9'; cursor->at++) {
        port = 10 * port + (unsigned)(*cursor->at - '0');
        if (port > UINT16_MAX || (*start == '0' && cursor->at > start))
            return -EPROTO;
    }
    if (cursor->at == start)
        return start == cursor->end ? -EAGAIN : -EPROTO;
    ip_set_port(ip, (uint16_t)port);
    return take_text(cursor, after);
}

static int take_rest_of_line(struct cursor *cursor)
{
    const char *end = memmem(cursor->at, (size_t)(cursor->end - cursor->at), "\r\n", 2);

    if (!end)
        return -EAGAIN;
    cursor->at = end + 2;
    return 0;
}

static int take_line(struct cursor *cursor, struct proxy_header *header)
{
    sa_family_t family = AF_INET;
    int error = take_text(cursor, V1_UNKNOWN);

    if (error != -EPROTO)
        return error ? error : take_rest_of_line(cursor);
    error = take_text(cursor, "PROXY TCP4 ");
    if (error == -EPROTO) {
        family = AF_INET6;
        error = take_text(cursor, "PROXY TCP6 ");
    }
    header->client.sa.sa_family = family;
    header->destination.sa.sa_family = family;
    if (!error)
        error = take_host(cursor, &header->client);
    if (!error)
        error = take_host(cursor, &header->destination);
    if (!error)
        error = take_port(cursor, &header->client, " ");
    return error ? error : take_port(cursor, &header->destination, "\r\n");
}

static ssize_t parse_v1(const char *bytes, size_t size, struct proxy_header *header)
{
    struct cursor cursor = {bytes, bytes + MIN(size, V1_BYTES_MAX)};
    int error = take_line(&cursor, header);

    if (error == -EAGAIN && size >= V1_BYTES_MAX)
        return -EPROTO;
    return error ? error : cursor.at - bytes;
}

static size_t host_bytes(sa_family_t family)
{
    return family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static uint16_t load_16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static void store_16(uint8_t *bytes, uint16_t value)
{
    bytes[0] = (uint8_t)(value >> 8);
    bytes[1] = (uint8_t)value;
}

static void load_addresses(const uint8_t *bytes, sa_family_t family, struct proxy_header *header)
{
    union ip *ends[] = {&header->client, &header->destination};
    size_t size = host_bytes(family);

    for (size_t i = 0; i < ARRAY_LENGTH(ends); i++) {
        ends[i]->sa.sa_family = family;
        memcpy(host_of(ends[i]), bytes + i * size, size);
        ip_set_port(ends[i], load_16(bytes + 2 * size + 2 * i));
    }
}

/* The signature is there. The client may have used another transport than the header came by. */
static ssize_t parse_v2(const uint8_t *bytes, size_t size, int type, struct proxy_header *header)
{
    unsigned family = V2_NO_FAMILY;

    if (size > V2_AT_COMMAND && bytes[V2_AT_COMMAND] != V2_LOCAL &&
        bytes[V2_AT_COMMAND] != V2_PROXY)
        return -EPROTO;
    /* LOCAL has its protocol byte ignored, whatever it holds. */
    if (size > V2_AT_PROTOCOL && bytes[V2_AT_COMMAND] == V2_PROXY) {
        unsigned transport = bytes[V2_AT_PROTOCOL] & 0xfU;

        family = bytes[V2_AT_PROTOCOL] >> 4U;
        if (family > V2_UNIX || transport > V2_DGRAM)
            return -EPROTO;
        if (transport == V2_NO_TRANSPORT)
            family = V2_NO_FAMILY;
    }
    if (size < V2_AT_ADDRESSES)
        return -EAGAIN;

    size_t length = V2_AT_ADDRESSES + (size_t)load_16(bytes + V2_AT_LENGTH);
    if (length - V2_AT_ADDRESSES < v2_address_bytes[family] ||
        (type == SOCK_DGRAM && size < length))
        return -EPROTO;
    if (length > PROXY_READ_MAX)
        return -EMSGSIZE;
    if (size < length)
        return -EAGAIN;
    if (family == V2_INET || family == V2_INET6)
        load_addresses(bytes + V2_AT_ADDRESSES, family == V2_INET ? AF_INET : AF_INET6, header);
    return (ssize_t)length;
}

ssize_t proxy_parse(const void *bytes, size_t size, int type, struct proxy_header *header)
{
    struct proxy_header parsed = {0};
    ssize_t result = -EAGAIN;

    if (size > 0)
        result = take_bytes(&(struct cursor){bytes, (const char *)bytes + size}, V2_SIGNATURE,
                            V2_AT_COMMAND);
    if (result == 0)
        result = parse_v2(bytes, size, type, &parsed);
    else if (result == -EPROTO && type == SOCK_STREAM)
        result = parse_v1(bytes, size, &parsed);
    if (result < 0)
        return result == -EAGAIN && type == SOCK_DGRAM ? -EPROTO : result;

    ip_unmap(&parsed.client);
    ip_unmap(&parsed.destination);
    *header = parsed;
    return result;
}

static bool is_ip(const union ip *ip)
{
    return ip->sa.sa_family == AF_INET || ip->sa.sa_family == AF_INET6;
}

static void map_to_ipv6(union ip *ip)
{
    union ip mapped = {.v6 = {.sin6_family = AF_INET6, .sin6_port = ip->v4.sin_port}};

    mapped.v6.sin6_addr.s6_addr32[2] = htonl(0xffff);
    mapped.v6.sin6_addr.s6_addr32[3] = ip->v4.sin_addr.s_addr;
    *ip = mapped;
}

/* `ends` is the client and the destination, of one family, or NULL. */
static size_t write_v1(char *out, union ip *ends)
{
    char hosts[2][INET6_ADDRSTRLEN];

    if (!ends)
        return (size_t)snprintf(out, PROXY_WRITE_MAX, V1_UNKNOWN "\r\n");
    for (size_t i = 0; i < 2; i++)
        inet_ntop(ends[i].sa.sa_family, host_of(&ends[i]), hosts[i], sizeof hosts[i]);
    return (size_t)snprintf(out, PROXY_WRITE_MAX, "PROXY TCP%c %.39s %.39s %hu %hu\r\n",
                            ends->sa.sa_family == AF_INET ? '4' : '6', hosts[0], hosts[1],
                            ip_port(&ends[0]), ip_port(&ends[1]));
}

static size_t write_v2(uint8_t *out, int type, union ip *ends)
{
    static const uint8_t local[V2_AT_ADDRESSES] = V2_SIGNATURE "\x20";

    memcpy(out, local, sizeof local);
    if (!ends)
        return sizeof local;

    unsigned family = ends->sa.sa_family == AF_INET ? V2_INET : V2_INET6;
    size_t size = host_bytes(ends->sa.sa_family);
    out[V2_AT_COMMAND] = V2_PROXY;
    out[V2_AT_PROTOCOL] = (uint8_t)(family << 4U | (type == SOCK_DGRAM ? V2_DGRAM : V2_STREAM));
    store_16(out + V2_AT_LENGTH, v2_address_bytes[family]);
    for (size_t i = 0; i < 2; i++) {
        memcpy(out + V2_AT_ADDRESSES + i * size, host_of(&ends[i]), size);
        store_16(out + V2_AT_ADDRESSES + 2 * size + 2 * i, ip_port(&ends[i]));
    }
    return sizeof local + v2_address_bytes[family];
}

size_t proxy_write(char out[PROXY_WRITE_MAX], unsigned version, int type,
                   const struct proxy_header *header)
{
    union ip both[] = {header->client, header->destination};
    union ip *ends = is_ip(&both[0]) && is_ip(&both[1]) ? both : NULL;

    if (ends && ends[0].sa.sa_family != ends[1].sa.sa_family)
        map_to_ipv6(ends[0].sa.sa_family == AF_INET ? &ends[0] : &ends[1]);
    return version == 1 ? write_v1(out, ends) : write_v2((uint8_t *)out, type, ends);
}

size_t proxy_find_tlvs(const void *header, size_t size)
{
    const uint8_t *bytes = header;

    if (bytes[0] != V2_SIGNATURE[0] || bytes[V2_AT_COMMAND] != V2_PROXY)
        return size;
    unsigned family = bytes[V2_AT_PROTOCOL] >> 4U;
    if (family == V2_NO_FAMILY || (bytes[V2_AT_PROTOCOL] & 0xfU) == V2_NO_TRANSPORT)
        return size;
    return (size_t)V2_AT_ADDRESSES + v2_address_bytes[family];
}

/* Returns the new TLV, or NULL if it does not fit. */
static uint8_t *add_tlv(struct proxy_tlvs *tlvs, uint8_t type, const void *value, size_t size)
{
    uint8_t *header = (uint8_t *)tlvs->header;
    uint8_t *tlv = header + tlvs->size;

    if (TLV_HEAD_BYTES + size > sizeof tlvs->header - tlvs->size)
        return NULL;
    tlv[0] = type;
    store_16(tlv + 1, (uint16_t)size);
    memcpy(tlv + TLV_HEAD_BYTES, value, size);
    tlvs->size += TLV_HEAD_BYTES + size;
    store_16(header + V2_AT_LENGTH, (uint16_t)(tlvs->size - V2_AT_ADDRESSES));
    return tlv;
}

void proxy_tlvs_add_server_name(struct proxy_tlvs *tlvs, const char *name)
{
    tlvs->has_server_name = *name && add_tlv(tlvs, TLV_AUTHORITY, name, strlen(name));
}

void proxy_tlvs_add_tls(struct proxy_tlvs *tlvs, const struct proxy_tls *tls)
{
    /* The flags, and 32 bits that are zero for a verified certificate. */
    uint8_t fields[5] = {CLIENT_SSL, [4] = !tls->is_verified};

    tlvs->has_tls = true;
    if (tls->is_verified)
        fields[0] |= tls->is_resumed ? CLIENT_CERT_SESS : CLIENT_CERT_SESS | CLIENT_CERT_CONN;
    if (tls->alpn_size > 0)
        add_tlv(tlvs, TLV_ALPN, tls->alpn, tls->alpn_size);

    size_t value_start = tlvs->size + TLV_HEAD_BYTES;
    uint8_t *outer = add_tlv(tlvs, TLV_SSL, fields, sizeof fields);
    if (!outer)
        return;
    add_tlv(tlvs, TLV_SSL_VERSION, tls->version, strlen(tls->version));
    if (tls->common_name)
        add_tlv(tlvs, TLV_SSL_CN, tls->common_name, strlen(tls->common_name));
    store_16(outer + 1, (uint16_t)(tlvs->size - value_start));
}

/* The checksum and the padding belong to the old header, and a TLS session to one hop. */
static bool still_holds(const struct proxy_tlvs *tlvs, uint8_t type)
{
    if (type == TLV_AUTHORITY)
        return !tlvs->has_server_name && !tlvs->has_tls;
    if (type == TLV_ALPN || (type & 0xf0U) == TLV_SSL)
        return !tlvs->has_tls;
    return type != TLV_CRC32C && type != TLV_NOOP;
}

void proxy_tlvs_pass_on(struct proxy_tlvs *tlvs, const void *bytes, size_t size)
{
    for (const uint8_t *tlv = bytes; size >= TLV_HEAD_BYTES;) {
        size_t length = load_16(tlv + 1);

        if (length > size - TLV_HEAD_BYTES)
            return;
        if (still_holds(tlvs, tlv[0]))
            add_tlv(tlvs, tlv[0], tlv + TLV_HEAD_BYTES, length);
        tlv += TLV_HEAD_BYTES + length;
        size -= TLV_HEAD_BYTES + length;
    }
}
