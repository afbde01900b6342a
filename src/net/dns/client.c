#include "net/dns/client.h"

#include "base/list.h"
#include "base/macros.h"
#include "net/dns/reply.h"
#include "net/failure.h"
#include "net/system_limits.h"
#include "runtime/watch.h"

#include <ares.h>
#include <errno.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

/* Newer versions have a cache, which would outlast our retries. A TTL of 0 turns it off. */
#ifndef ARES_OPT_QUERY_CACHE
#define ARES_OPT_QUERY_CACHE 0
#endif

enum {
    TRY_MS = 1000,       /* doubled for each further round of the servers */
    SHRUNK_TRY_MS = 250, /* what c-ares 1.32 and later make of it after fast answers */
    RECEIVE_BUFFER_BYTES = 1 << 20,
};

struct dns_client {
    struct lane *lane;
    struct task *progressed;
    ares_channel channel;
    struct list sockets;
};

/* A socket of the library's. */
struct dns_socket {
    struct list link;
    struct dns_client *client;
    struct watch watch;
};

/* c-ares hides the cause of a socket error, so errno is cleared for on_reply to find it there. */
static void process(struct dns_client *client, ares_socket_t readable, ares_socket_t writable)
{
    errno = 0;
    ares_process_fd(client->channel, readable, writable);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct dns_client *client = CONTAINER_OF(watch, struct dns_socket, watch)->client;

    process(client, events & ~(uint32_t)EPOLLOUT ? watch->fd : ARES_SOCKET_BAD,
            events & EPOLLOUT ? watch->fd : ARES_SOCKET_BAD);
    client->progressed->run(client->progressed);
}

/* A socket that cannot be watched leaves its queries to time out. */
static void on_socket_state(void *owner, ares_socket_t fd, int readable, int writable)
{
    struct dns_client *client = owner;
    uint32_t events = (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0);

    LIST_EACH (link, &client->sockets) {
        struct dns_socket *socket = CONTAINER_OF(link, struct dns_socket, link);
        if (socket->watch.fd == fd) {
            watch_stop(client->lane, &socket->watch);
            list_remove(link);
            free(socket);
        }
    }
    struct dns_socket *socket = events ? malloc(sizeof *socket) : NULL;
    if (!socket)
        return;
    *socket = (struct dns_socket){.client = client, .watch.fd = fd};
    list_insert(&client->sockets, &socket->link);
    watch_start(client->lane, &socket->watch, events, on_ready);
}

/*
 * With no local port free, connect gives EAGAIN. c-ares takes that for a connect in progress, and
 * its newer versions then try to send without a pause.
 */
static int check_connected(ares_socket_t fd, int type, void *unused)
{
    union ip peer;

    (void)unused;
    if (type != SOCK_DGRAM || getpeername(fd, &peer.sa, &(socklen_t){sizeof peer}) == 0)
        return ARES_SUCCESS;
    errno = EADDRINUSE;
    return -1;
}

/* Only newer versions can use a link-local server, and they find it in resolv.conf themselves. */
static int set_servers(ares_channel channel, const struct dns_servers *servers)
{
    char list[DNS_SERVERS_MAX * (sizeof(struct ip_text) + 1)] = "";
    char *end = list;

    for (unsigned i = 0; i < servers->count; i++) {
        const union ip *server = &servers->addresses[i];
        if (server->sa.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&server->v6.sin6_addr))
            return ARES_SUCCESS;
        end += sprintf(end, "%s%s", i > 0 ? "," : "", ip_format(server).text);
    }
    return ares_set_servers_ports_csv(channel, list);
}

/* Enough tries to last for all of glibc's attempts. Returns the mask of the options it has set. */
static int set_patience(struct ares_options *options, const struct dns_settings *settings)
{
    unsigned total_ms = settings->timeout_ms * settings->attempts;

    /* Nothing is lost over TCP, and c-ares 1.18 waits there for one try only. */
    options->timeout = settings->options & RES_USEVC ? (int)settings->timeout_ms : TRY_MS;
    options->tries = 1;
#ifdef ARES_OPT_MAXTIMEOUTMS
    /* Jitter takes up to half off each try but the first. */
    options->maxtimeout = 2 * (int)settings->timeout_ms;
    for (unsigned sum_ms = SHRUNK_TRY_MS; sum_ms < total_ms; options->tries++)
        sum_ms += MIN(sum_ms, settings->timeout_ms);
    return ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_MAXTIMEOUTMS;
#else
    for (unsigned sum_ms = TRY_MS; sum_ms < total_ms; options->tries++)
        sum_ms += sum_ms + TRY_MS;
    return ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES;
#endif
}

struct dns_client *dns_client_create(struct lane *lane, const struct dns_settings *settings,
                                     struct task *progressed, const char **why)
{
    struct dns_client *client = malloc(sizeof *client);
    struct ares_options options = {
        /* With no other server to turn to, a SERVFAIL would use up all the tries in one burst. */
        .flags = (settings->servers.count == 1 ? ARES_FLAG_NOCHECKRESP : 0) |
                 (settings->options & RES_USEVC ? ARES_FLAG_USEVC : 0) |
                 (settings->options & RES_USE_EDNS0 ? ARES_FLAG_EDNS : 0),
        .socket_receive_buffer_size = RECEIVE_BUFFER_BYTES,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = client,
    };
    int mask = set_patience(&options, settings) | ARES_OPT_FLAGS | ARES_OPT_SOCK_RCVBUF |
               ARES_OPT_SOCK_STATE_CB | ARES_OPT_QUERY_CACHE |
               (settings->options & RES_ROTATE ? ARES_OPT_ROTATE : ARES_OPT_NOROTATE);
    int status = ARES_ENOMEM;

    if (client) {
        *client = (struct dns_client){.lane = lane, .progressed = progressed};
        list_init(&client->sockets);
        status = ares_init_options(&client->channel, &options, mask);
    }
    if (status == ARES_SUCCESS) {
        ares_set_socket_callback(client->channel, check_connected, NULL);
        status = set_servers(client->channel, &settings->servers);
    }
    if (status == ARES_SUCCESS)
        return client;
    *why = ares_strerror(status);
    dns_client_destroy(client);
    return NULL;
}

void dns_client_destroy(struct dns_client *client)
{
    if (client && client->channel)
        ares_destroy(client->channel);
    free(client);
}

/* TCP has one errno for two causes, and c-ares does not say which socket has failed. */
static const char *describe(int error)
{
    return error == -EADDRNOTAVAIL ? "no address to send from, or out of local ports; " PORTS_REMEDY
                                   : failure_of_call(error).text;
}

static void on_reply(void *asked, int status, int timeouts, unsigned char *message, int size)
{
    struct dns_request *request = asked;
    int error = errno;
    bool has_cause = error && error != EAGAIN && error != EINPROGRESS && error != ECONNREFUSED;

    (void)timeouts;
    if (status == ARES_SUCCESS &&
        !dns_reply_read(message, (size_t)size, request->family, request->answer))
        status = ARES_EBADRESP;

    if (status == ARES_SUCCESS || status == ARES_ENODATA || status == ARES_ENOTFOUND)
        request->done(request, NULL, true);
    else if ((status == ARES_ETIMEOUT || status == ARES_ECONNREFUSED) && has_cause)
        request->done(request, describe(-error), false);
    else if (status == ARES_ETIMEOUT)
        request->done(request, DNS_NO_REPLY, false);
    else if (status == ARES_ECONNREFUSED) /* from c-ares 1.18, also after each server's SERVFAIL */
        request->done(request, "the DNS servers refuse the query or fail", true);
    else
        request->done(request, ares_strerror(status), status != ARES_ENOMEM);
    errno = error; /* one error may end many requests */
}

void dns_client_ask(struct dns_client *client, struct dns_request *request, const char *name)
{
    errno = 0;
    ares_query(client->channel, name, ns_c_in, dns_record_type(request->family), on_reply, request);
}

void dns_client_poll(struct dns_client *client)
{
    process(client, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}
