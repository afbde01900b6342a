/* The fields are in the order of docs/state-format.md. */
#include "sample.h"

#include "fixture.h"

#include "upgrade/state.h"

#include <stdarg.h>
#include <string.h>

#define GONE "gone \"\\é"

/* The places of the ENDPOINT records. */
enum {
    AT_ECHO,
    AT_GONE,
    AT_RELAY
};

/* `fields` has a letter for each argument: n for a number, t for a text, a for a loopback port. */
static void put(struct wire_message *message, const char *fields, ...)
{
    va_list values;

    va_start(values, fields);
    for (; *fields; fields++) {
        if (*fields == 't') {
            pack_text(message, va_arg(values, const char *));
        } else if (*fields == 'n') {
            pack_number(message, (uint64_t)va_arg(values, int));
        } else {
            union ip ip = {0};
            ip.v4.sin_family = AF_INET;
            ip.v4.sin_addr.s_addr = htonl(0x7f400000U);
            ip_set_port(&ip, (uint16_t)va_arg(values, int));
            pack_ip(message, &ip);
        }
    }
    va_end(values);
}

static void put_bindings(struct wire_message *message)
{
    for (int i = 0; i < FIXTURE_LISTENERS - 1; i++) {
        size_t start = pack_record(message, RECORD_BINDING);
        put(message, "nntnnnn", 0, 0, "", 0, 0, 1, i + 1);
        pack_record_end(message, start);
    }
    size_t start = pack_record(message, RECORD_LISTENER);
    put(message, "nnnn", 1, 0, 0, 3);
    pack_record_end(message, start);
}

/* The upstream of FIXTURE_ROUTE is up, since that route would close its sessions. */
static void put_upstream(struct wire_message *message, const char *address, const char *scope)
{
    bool down = !*scope;

    put(message, "ttnnnnnt", address, scope, 0, 2, 1, 50, !down, down ? "connection refused" : "");
    put(message, "nannnnnnnn", 1, 7001, down, 1, 100, 1, 0, 3, down, 9);
}

static void put_endpoint(struct wire_message *message, const char *name, bool echo)
{
    size_t start = pack_record(message, RECORD_ENDPOINT);

    put(message, "tnnnnnnn", name, 1, 1, echo, 0, 60000, 60000, 5000);
    put(message, "nnnnnnn", 1, 1, 10, 100, 1000, 0, 1000000);
    put(message, "tnttnt", "opened.0", 2, "", "offloaded.0", 3, "");
    if (!echo) {
        put_upstream(message, FIXTURE_UPSTREAM, "");
        put_upstream(message, FIXTURE_UPSTREAM, FIXTURE_ROUTE);
        put_upstream(message, "removed.test:7001", "");
    }
    put(message, "t", "");
    if (!echo)
        put(message, "tntn", FIXTURE_ROUTE, 1, "default", 2);
    put(message, "t", "");
    pack_record_end(message, start);
}

static void put_endpoints(struct wire_message *message)
{
    put_endpoint(message, "echo", true);
    put_endpoint(message, GONE, true);
    put_endpoint(message, "relay", false);

    size_t start = pack_record(message, RECORD_SRV);
    put(message, "ttn", "relay", FIXTURE_SRV, 2);
    put(message, "nnntnnnt", 1, 5, 7001, "a.test", 2, 0, 7002, "b.test");
    pack_record_end(message, start);
}

/* A `route` is for "relay". Only FIXTURE_ROUTE has upstreams of its own, and "" has none yet. */
static void put_session(struct wire_message *message, int endpoint, int id, const char *route)
{
    put(message, "nntnaannnn", endpoint, endpoint != AT_RELAY, *route ? FIXTURE_UPSTREAM : "", id,
        7100 + id, 7001, 20, 10, 5, 5);
    put(message, "tt", route, strcmp(route, FIXTURE_ROUTE) == 0 ? route : "");
}

static void put_side(struct wire_message *message, int fd, const char *held)
{
    put(message, "nnnnnnn", fd, 1, 0, 0, 0, 0, 0);
    pack_bytes(message, held, strlen(held));
}

static void put_tcp(struct wire_message *message, int endpoint, int id, int fd)
{
    size_t start = pack_record(message, RECORD_TCP);

    put_session(message, endpoint, id, endpoint == AT_RELAY ? "default" : "");
    put(message, "n", 0);
    put_side(message, fd, "abc");
    if (endpoint == AT_RELAY)
        put_side(message, fd + 1, "");
    put(message, "t", endpoint == AT_RELAY ? "db.test" : "");
    pack_record_end(message, start);
}

/* It goes on waiting for the bytes that choose its route. */
static void put_setup(struct wire_message *message, int id, int fd)
{
    size_t start = pack_record(message, RECORD_SETUP);

    put(message, "nnna", 7000, 0, 0, 7000);
    pack_bytes(message, "\5\0\2id", 5);
    put(message, "nn", 1, 15);
    put_session(message, AT_RELAY, id, "");
    put_side(message, fd, "");
    pack_record_end(message, start);
}

/* What follows the session's own fields. One that awaits `replies` is an exchange. */
static void put_udp_fields(struct wire_message *message, int id, int fd, int replies)
{
    put(message, "aannnnnn", 7100 + id, 7000, 0, 0, 0, 0, replies > 0, fd);
    put(message, "nnnn", 0, replies, replies > 0, 0);
    pack_bytes(message, "query", replies > 0 ? 5 : 0);
}

static void put_udp(struct wire_message *message, int listener, int endpoint, int id, int fd,
                    int replies)
{
    size_t start = pack_record(message, RECORD_UDP);

    put(message, "n", listener);
    put_session(message, endpoint, id, endpoint == AT_RELAY ? "default" : "");
    put_udp_fields(message, id, fd, replies);
    pack_record_end(message, start);
}

static void put_quic(struct wire_message *message, int listener, int id, int fd)
{
    size_t start = pack_record(message, RECORD_QUIC);

    put(message, "nt", listener, "h3.test");
    pack_bytes(message, "\2h3", 3);
    put(message, "tan", FIXTURE_UPSTREAM, 7001, 1);
    pack_bytes(message, "server", 6);
    put(message, "n", 1);
    pack_bytes(message, "server", 6);
    put(message, "n", 1);
    put_session(message, AT_RELAY, id, FIXTURE_ROUTE);
    put_udp_fields(message, id, fd, 0);
    pack_record_end(message, start);

    start = pack_record(message, RECORD_HELD);
    put(message, "naannnn", listener, 7200, 7000, 0, 0, 0, 3);
    pack_bytes(message, "hello", 5);
    pack_record_end(message, start);
}

static void put_daemon(struct wire_message *message, int predecessor_fd)
{
    size_t start = pack_record(message, RECORD_DAEMON);

    put(message, "nnnnnnn", 100, 1000, SAMPLE_SESSIONS, 1, 1, 1, 1);
    pack_record_end(message, start);
    start = pack_record(message, RECORD_PREDECESSOR);
    put(message, "ntnn", 99, "0.1.0", 1, predecessor_fd);
    pack_record_end(message, start);
    start = pack_record(message, RECORD_BLOCK);
    put(message, "tnnn", SAMPLE_BLOCK, 3600000, 20, 4);
    pack_record_end(message, start);
}

struct wire_message sample_state(void)
{
    struct wire_message message = {0};

    format_save(&message);
    put_bindings(&message);
    put_endpoints(&message);
    put_tcp(&message, AT_ECHO, 1, 1);
    put_tcp(&message, AT_RELAY, 2, 2);
    put_udp(&message, 1, AT_ECHO, 3, 0, 0);
    put_udp(&message, 3, AT_RELAY, 4, 4, 1);
    put_udp(&message, 4, AT_GONE, 5, 0, 0);
    put_udp(&message, 3, AT_RELAY, 6, 5, 0);
    put_quic(&message, 3, 7, 6);
    put_setup(&message, 8, 7);
    put_daemon(&message, 8);
    return message;
}
