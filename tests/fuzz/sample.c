/* The fields are in the order of docs/state-format.md. */
#include "sample.h"

#include "fixture.h"

#include "upgrade/state.h"

#include <stdarg.h>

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

static void put_endpoint(struct wire_message *message, const char *name, bool echo)
{
    size_t start = pack_record(message, RECORD_ENDPOINT);

    put(message, "tnnnnnnn", name, 1, 1, echo, 0, 60000, 60000, 60000);
    put(message, "tntt", "opened.0", 2, "", "");
    if (!echo)
        put(message, "ttnnnntnannnnnnnn", FIXTURE_UPSTREAM, "", 0, 2, 1, 50, "refused", 1, 7001, 1,
            1, 100, 1, 0, 3, 1, 9);
    put(message, "tt", "", "");
    pack_record_end(message, start);
}

static void put_session(struct wire_message *message, int endpoint, int id)
{
    bool echo = endpoint != AT_RELAY;

    put(message, "nntnaannnntt", endpoint, echo, echo ? "" : FIXTURE_UPSTREAM, id, 7100 + id, 7001,
        20, 10, 5, 5, "", "");
}

static void put_tcp(struct wire_message *message, int endpoint, int id, int fd)
{
    size_t start = pack_record(message, RECORD_TCP);

    put_session(message, endpoint, id);
    put(message, "n", 0);
    for (int side = 0; side <= (endpoint == AT_RELAY); side++) {
        put(message, "nnnnnnn", fd + side, 1, 0, 0, 0, 0, 0);
        pack_bytes(message, "abc", side == 0 ? 3 : 0);
    }
    put(message, "t", endpoint == AT_RELAY ? "db.test" : "");
    pack_record_end(message, start);
}

static void put_udp(struct wire_message *message, int listener, int endpoint, int id, int fd)
{
    size_t start = pack_record(message, RECORD_UDP);

    put(message, "n", listener);
    put_session(message, endpoint, id);
    put(message, "aannnnnn", 7100 + id, 7000, 0, 0, 0, 0, fd > 0, fd);
    put(message, "nnnn", 0, fd > 0, fd > 0, 0);
    pack_bytes(message, "query", 5);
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
    put_session(message, AT_RELAY, id);
    put(message, "aannnnnn", 7100 + id, 7000, 0, 0, 0, 0, 0, fd);
    put(message, "nnnnn", 0, 0, 0, 0, 0);
    pack_record_end(message, start);

    start = pack_record(message, RECORD_HELD);
    put(message, "naannnn", listener, 7200, 7000, 0, 0, 0, 3);
    pack_bytes(message, "hello", 5);
    pack_record_end(message, start);
}

struct wire_message sample_state(void)
{
    struct wire_message message = {0};

    format_save(&message);
    put_bindings(&message);
    put_endpoint(&message, "echo", true);
    put_endpoint(&message, "gone \"\\é", true);
    put_endpoint(&message, "relay", false);
    put_tcp(&message, AT_ECHO, 1, 1);
    put_tcp(&message, AT_RELAY, 2, 2);
    put_udp(&message, 1, AT_ECHO, 3, 0);
    put_udp(&message, 3, AT_RELAY, 4, 4);
    put_udp(&message, 4, AT_GONE, 5, 0);
    put_quic(&message, 3, 6, 6);

    size_t start = pack_record(&message, RECORD_DAEMON);
    put(&message, "nnnnnnn", 100, 1000, SAMPLE_SESSIONS, 1, 1, 1, 1);
    pack_record_end(&message, start);
    start = pack_record(&message, RECORD_PREDECESSOR);
    put(&message, "ntnn", 99, "0.1.0", 1, 5);
    pack_record_end(&message, start);
    return message;
}
