#include "net/resolver.h"

#include "base/list.h"
#include "base/macros.h"
#include "runtime/timer.h"
#include "runtime/watch.h"

#include <ares.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Newer versions have a cache, which would outlast our retries. A TTL of 0 turns it off. */
#ifndef ARES_OPT_QUERY_CACHE
#define ARES_OPT_QUERY_CACHE 0
#endif

enum {
    TRY_MS = 1000, /* doubled for each further round of the servers */
    TRIES = 2,
    POLL_MS = 100,
};

struct resolver {
    struct lane *lane;
    ares_channel channel;
    struct list sockets;
    struct timer timer;
};

/* A socket of the library's. */
struct resolver_socket {
    struct list link;
    struct resolver *resolver;
    struct watch watch;
};

static void on_timer(struct timer *timer);

/* Asking when exactly the next time-out is due would go through every open query. */
static void schedule_poll(struct resolver *resolver)
{
    if (!timer_is_armed(&resolver->timer))
        timer_start(resolver->lane, &resolver->timer, POLL_MS, on_timer);
}

static void on_timer(struct timer *timer)
{
    struct resolver *resolver = CONTAINER_OF(timer, struct resolver, timer);
    struct timeval until;

    ares_process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    if (ares_timeout(resolver->channel, NULL, &until))
        schedule_poll(resolver);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct resolver *resolver = CONTAINER_OF(watch, struct resolver_socket, watch)->resolver;

    ares_process_fd(resolver->channel, events & ~(uint32_t)EPOLLOUT ? watch->fd : ARES_SOCKET_BAD,
                    events & EPOLLOUT ? watch->fd : ARES_SOCKET_BAD);
}

/* A socket that cannot be watched leaves its queries to time out. */
static void on_socket_state(void *owner, ares_socket_t fd, int readable, int writable)
{
    struct resolver *resolver = owner;
    uint32_t events = (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0);

    LIST_EACH (link, &resolver->sockets) {
        struct resolver_socket *socket = CONTAINER_OF(link, struct resolver_socket, link);
        if (socket->watch.fd == fd) {
            watch_stop(resolver->lane, &socket->watch);
            list_remove(link);
            free(socket);
        }
    }
    struct resolver_socket *socket = events ? malloc(sizeof *socket) : NULL;
    if (!socket)
        return;
    *socket = (struct resolver_socket){.resolver = resolver, .watch.fd = fd};
    list_insert(&resolver->sockets, &socket->link);
    watch_start(resolver->lane, &socket->watch, events, on_ready);
}

static int set_servers(ares_channel channel, const union ip *servers, size_t count)
{
    char *list = calloc(count, sizeof(struct ip_text) + 1);
    char *end = list;

    if (!list)
        return ARES_ENOMEM;
    for (size_t i = 0; i < count; i++)
        end += sprintf(end, "%s%s", i > 0 ? "," : "", ip_format(&servers[i]).text);
    int status = ares_set_servers_ports_csv(channel, list);
    free(list);
    return status;
}

struct resolver *resolver_create(struct lane *lane, const union ip *servers, size_t server_count,
                                 const char **why)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);
    struct ares_options options = {
        .timeout = TRY_MS,
        .tries = TRIES,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = resolver,
    };
    int status = ARES_ENOMEM;

    if (resolver) {
        resolver->lane = lane;
        list_init(&resolver->sockets);
        status = ares_init_options(&resolver->channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB |
                                       ARES_OPT_QUERY_CACHE);
    }
    if (status == ARES_SUCCESS && server_count > 0)
        status = set_servers(resolver->channel, servers, server_count);
    if (status == ARES_SUCCESS)
        return resolver;
    *why = ares_strerror(status);
    resolver_destroy(resolver);
    return NULL;
}

void resolver_destroy(struct resolver *resolver)
{
    if (!resolver)
        return;
    if (resolver->channel)
        ares_destroy(resolver->channel);
    timer_cancel(resolver->lane, &resolver->timer);
    free(resolver);
}

static void read_answer(struct answer *answer, const struct ares_addrinfo *found)
{
    int ttl_s = INT_MAX;

    for (const struct ares_addrinfo_cname *alias = found->cnames; alias; alias = alias->next)
        ttl_s = MIN(ttl_s, alias->ttl);
    for (const struct ares_addrinfo_node *node = found->nodes;
         node && answer->count < ANSWER_ADDRESSES_MAX; node = node->ai_next) {
        union ip ip = {0};

        memcpy(&ip, node->ai_addr, node->ai_addrlen);
        ip_unmap(&ip);
        ttl_s = MIN(ttl_s, node->ai_ttl);
        /* Blocklists answer with a wildcard, which would reach this very machine. */
        if (!ip_is_wildcard(&ip) && !ip_is_group(&ip))
            answer->addresses[answer->count++] = ip;
    }
    answer->ttl_s = (unsigned)MAX(ttl_s, 0);
    if (answer->count == 0)
        answer->failure = "it has no address of a host";
}

static void on_answer(void *asked, int status, int timeouts, struct ares_addrinfo *found)
{
    struct query *query = asked;
    struct answer answer = {0};

    (void)timeouts;
    if (status == ARES_SUCCESS)
        read_answer(&answer, found);
    else
        answer.failure = ares_strerror(status);
    answer.is_absent = status == ARES_SUCCESS ? answer.count == 0
                                              : status == ARES_ENODATA || status == ARES_ENOTFOUND;
    if (found)
        ares_freeaddrinfo(found);
    if (status != ARES_EDESTRUCTION)
        query->answered(query, &answer);
}

void resolver_ask(struct resolver *resolver, struct query *query, const char *name, int family)
{
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = family};

    schedule_poll(resolver);
    ares_getaddrinfo(resolver->channel, name, NULL, &hints, on_answer, query);
}
