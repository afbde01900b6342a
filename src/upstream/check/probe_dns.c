/* The probe of check.dns: one query for an A record, judged by the response code of its reply. */
#include "upstream/check/probe_kind.h"

#include <arpa/nameser.h>
#include <errno.h>
#include <resolv.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/random.h>

enum {
    /* A header and a question. The records after them are not read. */
    HEAD_BYTES = NS_HFIXEDSZ + NS_MAXCDNAME + NS_QFIXEDSZ,
    NOT_OURS = -1,
};

static uint8_t *put_16(uint8_t *at, size_t number)
{
    return mempcpy(at, &(uint16_t){htons((uint16_t)number)}, NS_INT16SZ);
}

static struct failure send_query(struct probe *probe)
{
    uint8_t framed[NS_INT16SZ + HEAD_BYTES];
    uint8_t *query = framed + NS_INT16SZ;

    if (getrandom(&probe->dns.id, sizeof probe->dns.id, GRND_NONBLOCK) < 0)
        return (struct failure){-errno, BLAME_LOCAL, "the kernel has no random numbers yet"};

    HEADER header = {.id = probe->dns.id, .rd = 1, .qdcount = htons(1)};
    uint8_t *end = mempcpy(query, &header, NS_HFIXEDSZ);
    end += dn_comp(probe->config->subject, end, NS_MAXCDNAME, NULL, NULL);
    end = put_16(put_16(end, ns_t_a), ns_c_in);
    put_16(framed, (size_t)(end - query));

    const uint8_t *start = probe_is_udp(probe) ? query : framed;
    return probe_send(probe, start, (size_t)(end - start));
}

static bool has_our_question(const struct probe *probe, const uint8_t *message, size_t size)
{
    const char *asked = probe->config->subject;
    size_t asked_length = strlen(asked) - (asked[strlen(asked) - 1] == '.');
    const uint8_t *at = message + NS_HFIXEDSZ;
    char name[NS_MAXDNAME];
    int name_size = dn_expand(message, message + size, at, name, sizeof name);
    unsigned type;
    unsigned class;

    if (name_size < 0 || NS_HFIXEDSZ + (size_t)name_size + NS_QFIXEDSZ > size)
        return false;
    at += name_size;
    NS_GET16(type, at);
    NS_GET16(class, at);
    return type == ns_t_a && class == ns_c_in && strlen(name) == asked_length &&
           strncasecmp(name, asked, asked_length) == 0;
}

/* The response code, or NOT_OURS. */
static int code_of(const struct probe *probe, const void *message, size_t size)
{
    HEADER header;

    if (size < NS_HFIXEDSZ)
        return NOT_OURS;
    memcpy(&header, message, NS_HFIXEDSZ);
    if (header.id != probe->dns.id || !header.qr || header.opcode != ns_o_query)
        return NOT_OURS;
    /* A server that turns a client away may not repeat the question. */
    bool is_ours = header.qdcount == 0
                       ? header.rcode != ns_r_noerror
                       : ntohs(header.qdcount) == 1 && has_our_question(probe, message, size);
    return is_ours ? (int)header.rcode : NOT_OURS;
}

/* Goes through the messages that are held, each of which follows its length. */
static int take_messages(struct probe *probe)
{
    for (;;) {
        const uint8_t *message = (const uint8_t *)probe->held;
        size_t dropped = MIN(probe->dns.unwanted, probe->held_size);
        size_t size;

        probe_drop_held(probe, dropped);
        probe->dns.unwanted -= dropped;
        if (probe->held_size < NS_INT16SZ)
            return NOT_OURS;
        NS_GET16(size, message);
        if (probe->held_size < NS_INT16SZ + MIN(size, HEAD_BYTES))
            return NOT_OURS;

        int code = code_of(probe, message, MIN(size, HEAD_BYTES));
        if (code != NOT_OURS)
            return code;
        probe->dns.unwanted = NS_INT16SZ + size;
    }
}

/* Succeeds with the code of our reply. Until that has come, the error is -EAGAIN. */
static struct failure read_reply(struct probe *probe, int *code)
{
    for (*code = NOT_OURS; *code == NOT_OURS; *code = take_messages(probe)) {
        size_t count;
        struct failure failure = probe_receive(probe, probe->held + probe->held_size,
                                               sizeof probe->held - probe->held_size, &count);
        if (failure.error)
            return failure;
        /* One datagram for each turn of the lane, however many the peer sends. */
        if (probe_is_udp(probe)) {
            *code = code_of(probe, probe->held, count);
            return failure_of_connection(*code == NOT_OURS ? -EAGAIN : 0);
        }
        if (count == 0)
            return failure_of_server("the server closed the connection without a reply");
        probe->held_size += count;
    }
    return (struct failure){0};
}

static void conclude_by_code(struct probe *probe, int code)
{
    static const char *const names[] = {
        "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP",  "REFUSED", "YXDOMAIN", "YXRRSET",
        "NXRRSET", "NOTAUTH", "NOTZONE",  "RCODE11",  "RCODE12", "RCODE13", "RCODE14",  "RCODE15"};
    char text[32 + NS_MAXCDNAME];

    snprintf(text, sizeof text, "%s for %s", names[code], probe->config->subject);
    probe_conclude(probe, code == ns_r_noerror ? (struct failure){0} : failure_of_server(text));
}

static void conclude_by_time_out(struct probe *probe)
{
    char text[32 + NS_MAXCDNAME];

    snprintf(text, sizeof text, "no reply in time for %s", probe->config->subject);
    probe_conclude(probe, probe_blame_time_out(probe, failure_of_server(text)));
}

void probe_run_dns(struct coroutine *coroutine)
{
    struct probe *probe = CONTAINER_OF(coroutine, struct probe, coroutine);
    struct failure failure;
    int code;

    COROUTINE (coroutine) {
        failure = send_query(probe);
        if (failure.error)
            return probe_conclude(probe, failure);

        while ((failure = read_reply(probe, &code)).error == -EAGAIN) {
            probe_begin_waiting(probe);
            AWAIT_FIRST_OF(coroutine);
            if (probe_has_timed_out(probe))
                return conclude_by_time_out(probe);
        }
        if (code == NOT_OURS)
            return probe_conclude(probe, failure);
        conclude_by_code(probe, code);
    }
}
