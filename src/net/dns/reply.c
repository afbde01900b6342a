#include "net/dns/reply.h"

#include <arpa/nameser.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct reader {
    const uint8_t *message;
    const uint8_t *at;
    const uint8_t *end;
};

struct record {
    char owner[NS_MAXDNAME];
    unsigned type;
    unsigned class;
    unsigned ttl_s;
    struct reader data;
};

/* One name of a chain of aliases. */
struct chain_link {
    char name[NS_MAXDNAME];
    unsigned ttl_s; /* the shortest on the way here */
};

/* Returns NULL if there are not as many bytes. */
static const uint8_t *take(struct reader *reader, size_t size)
{
    if ((size_t)(reader->end - reader->at) < size)
        return NULL;
    reader->at += size;
    return reader->at - size;
}

static bool take_name(struct reader *reader, char name[NS_MAXDNAME])
{
    int size = dn_expand(reader->message, reader->end, reader->at, name, NS_MAXDNAME);

    return size > 0 && take(reader, (size_t)size);
}

static bool take_record(struct reader *reader, struct record *record)
{
    const uint8_t *fields = take_name(reader, record->owner) ? take(reader, NS_RRFIXEDSZ) : NULL;
    uint32_t ttl_s;
    size_t size;

    if (!fields)
        return false;
    NS_GET16(record->type, fields);
    NS_GET16(record->class, fields);
    NS_GET32(ttl_s, fields);
    NS_GET16(size, fields);
    record->ttl_s = ttl_s > INT32_MAX ? 0 : ttl_s; /* RFC 2181, section 8 */
    if (!take(reader, size))
        return false;
    record->data = (struct reader){reader->message, fields, reader->at};
    return true;
}

static bool add_address(struct answer *answer, int family, struct reader data, unsigned ttl_s)
{
    union ip ip = {0};
    size_t size = family == AF_INET ? NS_INADDRSZ : NS_IN6ADDRSZ;

    if ((size_t)(data.end - data.at) != size)
        return false;
    ip.sa.sa_family = (sa_family_t)family;
    memcpy(family == AF_INET ? (void *)&ip.v4.sin_addr : &ip.v6.sin6_addr, data.at, size);
    answer_add(answer, ip, ttl_s);
    return true;
}

static bool add_service(struct answer *answer, struct reader data, unsigned ttl_s)
{
    const uint8_t *fields = take(&data, 3 * (size_t)NS_INT16SZ);
    struct srv_record record = {0};
    char target[NS_MAXDNAME];

    if (!fields || !take_name(&data, target) || data.at != data.end)
        return false;
    /* Only the escapes of bytes that no host name has can make it so long. */
    if (strlen(target) >= sizeof record.target)
        return true;
    NS_GET16(record.priority, fields);
    NS_GET16(record.weight, fields);
    NS_GET16(record.port, fields);
    if (strcmp(target, ".") != 0)
        memcpy(record.target, target, strlen(target));
    return answer_add_service(answer, &record, ttl_s);
}

int dns_record_type(int family)
{
    if (family == FAMILY_SRV)
        return ns_t_srv;
    return family == AF_INET ? ns_t_a : ns_t_aaaa;
}

/* Adds the records of the link's name, and moves the link on. Past the end its name is empty. */
static bool follow(struct chain_link *link, struct reader records, unsigned count, int family,
                   struct answer *answer)
{
    struct chain_link next = {.ttl_s = link->ttl_s};
    struct record record;
    char target[NS_MAXDNAME];

    while (count-- > 0) {
        if (!take_record(&records, &record))
            return false;
        if (record.class != ns_c_in || strcasecmp(record.owner, link->name) != 0)
            continue;
        if (record.type == (unsigned)dns_record_type(family)) {
            unsigned ttl_s = MIN(record.ttl_s, link->ttl_s);
            if (!(family == FAMILY_SRV ? add_service(answer, record.data, ttl_s)
                                       : add_address(answer, family, record.data, ttl_s)))
                return false;
        } else if (record.type == ns_t_cname) {
            if (!take_name(&record.data, target))
                return false;
            /* A name may have only one alias. Of several, the order must not choose. */
            if (strcasecmp(target, next.name) > 0)
                memcpy(next.name, target, strlen(target) + 1);
            next.ttl_s = MIN(next.ttl_s, record.ttl_s);
        }
    }
    *link = next;
    return true;
}

bool dns_reply_read(const uint8_t *message, size_t size, int family, struct answer *answer)
{
    struct reader reader = {message, message, message + size};
    struct chain_link link = {.ttl_s = INT32_MAX};
    struct answer grown = *answer;
    HEADER header;

    if (!take(&reader, sizeof header))
        return false;
    memcpy(&header, message, sizeof header);
    if (header.rcode != ns_r_noerror || ntohs(header.qdcount) != 1 ||
        !take_name(&reader, link.name) || !take(&reader, NS_QFIXEDSZ))
        return false;
    for (unsigned aliases = 0; link.name[0]; aliases++)
        if (aliases > DNS_ALIASES_MAX ||
            !follow(&link, reader, ntohs(header.ancount), family, &grown)) {
            free(grown.services);
            return false;
        }
    *answer = grown;
    return true;
}
