/* The fields are in the order of docs/state-format.md. */
#include "sample.h"

#include "rig.h"

#include "upgrade/state_daemon.h"

#include <stdarg.h>

/* The places of the ENDPOINT records. */
enum {
    AT_ECHO,
    AT_GONE,
    AT_RELAY
};

/* `fields` has a letter for each argument: n for a number, t for a text, a for a loopback port. */
static void put(struct parcel *parcel, const char *fields, ...)
{
    va_list values;

    va_start(values, fields);
    for (; *fields; fields++) {
        if (*fields == 't') {
            pack_text(parcel, va_arg(values, const char *));
        } else if (*fields == 'n') {
            pack_number(parcel, (uint64_t)va_arg(values, int));
        } else {
            union ip ip = {0};
            ip.v4.sin_family = AF_INET;
            ip.v4.sin_addr.s_addr = htonl(0x7f400000U);
            ip_set_port(&ip, (uint16_t)va_arg(values, int));
            pack_ip(parcel, &ip);
        }
    }
    va_end(values);
}

static void put_bindings(struct parcel *parcel)
{
    for (int i = 0; i < RIG_LISTENERS - 1; i++) {
        size_t start = pack_record(parcel, RECORD_BINDING);
        put(parcel, "nntnnnn", 0, 0, "", 0, 0, 1, i + 1);
        pack_record_end(parcel, start);
    }
    size_t start = pack_record(parcel, RECORD_LISTENER);
    put(parcel, "nnnn", 1, 0, 0, 3);
    pack_record_end(parcel, start);
}

static void put_endpoint(struct parcel *parcel, const char *name, bool echo)
{
    size_t start = pack_record(parcel, RECORD_ENDPOINT);

    put(parcel, "tnnnnnn", name, 1, 1, echo, 0, 60000, 60000);
    put(parcel, "tntt", "opened.0", 2, "", "");
    if (!echo)
        put(parcel, "tnnnnannn", RIG_UPSTREAM, 0, 2, 1, 1, 7001, 1, 1, 100);
    put(parcel, "t", "");
    pack_record_end(parcel, start);
}

static void put_session(struct parcel *parcel, int endpoint, int id)
{
    bool echo = endpoint != AT_RELAY;

    put(parcel, "nntnaannnn", endpoint, echo, echo ? "" : RIG_UPSTREAM, id, 7100 + id, 7001, 20, 10,
        5, 5);
}

static void put_tcp(struct parcel *parcel, int endpoint, int id, int fd)
{
    size_t start = pack_record(parcel, RECORD_TCP);

    put_session(parcel, endpoint, id);
    put(parcel, "n", 0);
    for (int side = 0; side <= (endpoint == AT_RELAY); side++) {
        put(parcel, "nnnnnnn", fd + side, 1, 0, 0, 0, 0, 0);
        pack_bytes(parcel, "abc", side == 0 ? 3 : 0);
    }
    pack_record_end(parcel, start);
}

static void put_udp(struct parcel *parcel, int listener, int endpoint, int id, int fd)
{
    size_t start = pack_record(parcel, RECORD_UDP);

    put(parcel, "n", listener);
    put_session(parcel, endpoint, id);
    put(parcel, "aannnnnn", 7100 + id, 7000, 0, 0, 0, 0, fd > 0, fd);
    pack_record_end(parcel, start);
}

struct parcel sample_state(void)
{
    struct parcel parcel = {0};

    format_save(&parcel);
    put_bindings(&parcel);
    put_endpoint(&parcel, "echo", true);
    put_endpoint(&parcel, "gone \"\\é", true);
    put_endpoint(&parcel, "relay", false);
    put_tcp(&parcel, AT_ECHO, 1, 1);
    put_tcp(&parcel, AT_RELAY, 2, 2);
    put_udp(&parcel, 1, AT_ECHO, 3, 0);
    put_udp(&parcel, 3, AT_RELAY, 4, 4);
    put_udp(&parcel, 4, AT_GONE, 5, 0);

    size_t start = pack_record(&parcel, RECORD_DAEMON);
    put(&parcel, "nnnnnnn", 100, 1000, SAMPLE_SESSIONS, 1, 1, 1, 1);
    pack_record_end(&parcel, start);
    start = pack_record(&parcel, RECORD_PREDECESSOR);
    put(&parcel, "ntnn", 99, "0.1.0", 1, 5);
    pack_record_end(&parcel, start);
    return parcel;
}
