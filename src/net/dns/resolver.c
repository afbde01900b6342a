#include "net/dns/resolver.h"

#include "base/macros.h"
#include "net/dns/client.h"
#include "net/dns/hosts.h"
#include "net/failure.h"
#include "runtime/timer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    POLL_MS = 100,
    WINDOW = 64, /* names; their queries, or their answers, fit a socket's default buffer */
    REFRESH_MS = 1000,
    SLOW_FAMILY_MS = 500,
};

struct resolver {
    unsigned references;
    struct lane *lane;

    struct dns_servers servers; /* of the configuration */
    struct dns_settings settings;
    unsigned generation; /* of the settings, from 1 */
    struct hosts hosts;
    struct dns_client *client; /* NULL until the system's files have been read */
    const char *failure;       /* why they could not be */
    uint64_t refresh_ms;

    struct fair_queue waiting;
    struct list exchanges;
    unsigned exchange_count;
    /* When each place is free again. An exchange has one until it is answered, or for one poll. */
    uint64_t window_ms[WINDOW];
    struct task send;
    struct timer poll;
};

/* One step of a query, with the servers. It holds a look-up of the share until c-ares is done. */
struct exchange {
    struct list link;
    struct resolver *resolver;
    struct share *share;
    struct query *query; /* NULL once that has moved on */
    uint64_t *place;
    uint64_t sent_ms;
    uint64_t report_ms; /* when to report one family ahead of the other */
    struct exchange_part {
        struct dns_request request;
        struct exchange *exchange;
    } parts[2]; /* one for each family */
    unsigned open_parts;
    unsigned answered_parts;
    bool has_reply; /* an answer, or a server's error */
    struct answer answer;
};

static void report(struct query *query, struct answer *answer, bool is_final)
{
    bool is_srv = query->family == FAMILY_SRV;

    if (!answer->has_records && query->failure)
        answer->failure = query->failure;
    else if (!answer->has_records)
        answer->failure = is_srv ? "it has no SRV record" : "it has no address";
    else if (answer->count == 0 && !is_srv)
        answer->failure = "it has no address of a host";
    query->is_open = !is_final;
    query->was_answered = true;
    query->answered(query, answer);
}

static void enqueue(struct resolver *resolver, struct query *query, bool urgent)
{
    fair_queue_add(&resolver->waiting, &query->share->queries, &query->link, urgent);
}

static bool is_localhost(const char *name)
{
    static const char label[] = "localhost";
    size_t length = strlen(name);
    size_t end = length - (name[length - 1] == '.');
    const char *dot = memrchr(name, '.', end);
    const char *last = dot ? dot + 1 : name;

    return last + strlen(label) == name + end && strncasecmp(last, label, strlen(label)) == 0;
}

static void add_loopback(struct answer *answer, int family)
{
    if (family != AF_INET6)
        answer_add(answer, (union ip){.v4 = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}}, 0);
    if (family != AF_INET)
        answer_add(answer, (union ip){.v6 = {AF_INET6, .sin6_addr = in6addr_loopback}}, 0);
}

/* What the machine knows by itself waits for nothing. */
static void begin(struct resolver *resolver, struct query *query)
{
    bool is_srv = query->family == FAMILY_SRV;
    bool is_local = is_localhost(query->name);
    struct answer answer = {0};

    query->is_open = true;
    query->step = 0;
    query->failure = resolver->client ? NULL : resolver->failure;
    if (!is_srv && (resolver->settings.hosts_first || is_local))
        hosts_find(&resolver->hosts, query->name, query->family, &answer);
    if (!is_srv && is_local && !answer.has_records)
        add_loopback(&answer, query->family);

    if (answer.has_records || is_local || !resolver->settings.uses_dns) {
        query->found_generation = 0;
        report(query, &answer, true);
    } else {
        enqueue(resolver, query, !query->was_answered);
    }
}

static struct query *detach(struct exchange *exchange)
{
    struct query *query = exchange->query;

    exchange->query = NULL;
    query->exchange = NULL;
    return query;
}

static unsigned part_count(const struct query *query)
{
    return query->family == AF_UNSPEC ? 2 : 1;
}

/* The query takes what has come so far. */
static void conclude(struct exchange *exchange)
{
    struct resolver *resolver = exchange->resolver;
    struct query *query = detach(exchange);
    struct answer *answer = &exchange->answer;

    if (answer->has_records) {
        query->found_step = query->step;
        query->found_generation = resolver->generation;
        report(query, answer, true);
        return;
    }
    if (query->step == query->found_step && exchange->answered_parts == part_count(query))
        query->found_generation = 0;

    /* A failure, which may be our own shortage, never swaps good records for a later source's. */
    bool was_found = query->found_generation == resolver->generation;
    if (dns_search_advance(&resolver->settings, query->name, &query->step, exchange->has_reply) &&
        !(was_found && query->step > query->found_step)) {
        enqueue(resolver, query, true);
        return;
    }
    if (resolver->settings.hosts_last && !was_found && query->family != FAMILY_SRV) {
        *answer = (struct answer){0};
        hosts_find(&resolver->hosts, query->name, query->family, answer);
    }
    report(query, answer, true);
}

static void on_part_done(struct dns_request *request, const char *failure, bool has_reply)
{
    struct exchange *exchange = CONTAINER_OF(request, struct exchange_part, request)->exchange;
    struct query *query = exchange->query;
    uint64_t now_ms = lane_now_ms(exchange->resolver->lane);

    if (query && failure) {
        query->failure = failure;
    } else if (query) {
        int other = request->family == AF_INET ? AF_INET6 : AF_INET;
        bool is_whole = exchange->answered_parts + 1 == part_count(query);
        exchange->answer.open_family = is_whole ? AF_UNSPEC : other;
        exchange->report_ms = now_ms + SLOW_FAMILY_MS;
    }
    exchange->has_reply |= has_reply;
    exchange->answered_parts += !failure;
    if (--exchange->open_parts > 0)
        return;

    /* A failure keeps its place, which bounds the rate of what fails at once. */
    if (exchange->answered_parts > 0 && now_ms < exchange->sent_ms + POLL_MS)
        *exchange->place = 0;
    if (query)
        conclude(exchange);
    share_give(exchange->share, RESOURCE_LOOKUPS, 1);
    share_release(exchange->share);
    exchange->resolver->exchange_count--;
    list_remove(&exchange->link);
    free(exchange->answer.services);
    free(exchange);
}

/* The caller has taken a look-up from the query's share. */
static void send_query(struct resolver *resolver, struct query *query, uint64_t *place)
{
    struct exchange *exchange = malloc(sizeof *exchange);
    unsigned count = part_count(query);
    const int families[] = {count == 2 ? AF_INET : query->family, AF_INET6};
    char name[DNS_NAME_BYTES];

    *place = lane_now_ms(resolver->lane) + POLL_MS;
    if (!exchange) {
        share_give(query->share, RESOURCE_LOOKUPS, 1);
        query->failure = "out of memory";
        report(query, &(struct answer){0}, true);
        return;
    }
    *exchange = (struct exchange){
        .resolver = resolver,
        .share = share_hold(query->share),
        .query = query,
        .place = place,
        .sent_ms = lane_now_ms(resolver->lane),
        .open_parts = count,
    };
    list_insert(&resolver->exchanges, &exchange->link);
    resolver->exchange_count++;
    query->exchange = exchange;
    dns_search_name(&resolver->settings, query->name, query->step, name);
    for (unsigned i = 0; i < count; i++) {
        exchange->parts[i] = (struct exchange_part){
            {families[i], &exchange->answer, .done = on_part_done}, exchange};
        dns_client_ask(resolver->client, &exchange->parts[i].request, name);
    }
}

/* Takes a look-up for the next query whose share may have one. Returns NULL if there is none. */
static struct query *take_turn(struct resolver *resolver)
{
    struct fair_owner *first = NULL;

    for (struct fair_owner *owner; (owner = fair_queue_next(&resolver->waiting)) != first;) {
        struct share *share = CONTAINER_OF(owner, struct share, queries);
        if (share_take(share, RESOURCE_LOOKUPS, 1))
            return CONTAINER_OF(fair_owner_take(owner), struct query, link);
        first = first ? first : owner;
    }
    return NULL;
}

static void on_poll(struct timer *timer);

static void send_waiting(struct task *task)
{
    struct resolver *resolver = CONTAINER_OF(task, struct resolver, send);
    uint64_t now_ms = lane_now_ms(resolver->lane);

    for (uint64_t *place = resolver->window_ms; place < resolver->window_ms + WINDOW; place++) {
        if (*place > now_ms)
            continue;
        /* With the whole quota in use, asking each share would be in vain. */
        struct query *query = resolver->exchange_count < QUOTA_LOOKUPS ? take_turn(resolver) : NULL;
        if (!query)
            break;
        send_query(resolver, query, place);
    }
    if (!timer_is_armed(&resolver->poll) &&
        !(list_is_empty(&resolver->exchanges) && list_is_empty(&resolver->waiting.owners)))
        timer_start(resolver->lane, &resolver->poll, POLL_MS, on_poll);
}

static void replace_client(struct resolver *resolver, struct dns_client *client,
                           const struct dns_settings *settings)
{
    struct list open;

    list_init(&open);
    LIST_EACH (link, &resolver->exchanges) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (exchange->query)
            list_insert(&open, &detach(exchange)->link);
    }
    for (struct fair_owner *owner; (owner = fair_queue_next(&resolver->waiting));)
        list_insert(&open, fair_owner_take(owner));

    dns_client_destroy(resolver->client);
    resolver->client = client;
    resolver->settings = *settings;
    resolver->generation++;
    LIST_EACH (link, &open) {
        list_remove(link);
        begin(resolver, CONTAINER_OF(link, struct query, link));
    }
}

/* Follows the system's files. While they cannot be read, what they said before holds. */
static void refresh(struct resolver *resolver)
{
    uint64_t now_ms = lane_now_ms(resolver->lane);
    struct dns_settings settings;

    if (now_ms < resolver->refresh_ms)
        return;
    resolver->refresh_ms = now_ms + REFRESH_MS;
    int error = hosts_refresh(&resolver->hosts);
    if (!error)
        error = dns_settings_read(&settings, &resolver->servers);
    if (error) {
        resolver->failure = failure_of_call(error).text;
    } else if (!resolver->client || !dns_settings_equal(&settings, &resolver->settings)) {
        struct dns_client *client =
            dns_client_create(resolver->lane, &settings, &resolver->send, &resolver->failure);
        if (client)
            replace_client(resolver, client, &settings);
    }
}

/* The deadline is ours, since how long c-ares waits depends on its version and on the past. */
static void on_poll(struct timer *timer)
{
    struct resolver *resolver = CONTAINER_OF(timer, struct resolver, poll);
    const struct dns_settings *settings = &resolver->settings;
    uint64_t now_ms = lane_now_ms(resolver->lane);

    refresh(resolver);
    dns_client_poll(resolver->client);
    LIST_EACH (link, &resolver->exchanges) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (!exchange->query)
            continue;
        if (now_ms - exchange->sent_ms >=
            (uint64_t)settings->timeout_ms * settings->attempts * settings->servers.count) {
            exchange->query->failure = DNS_NO_REPLY;
            conclude(exchange);
        } else if (exchange->answer.count > 0 && now_ms >= exchange->report_ms) {
            exchange->report_ms = UINT64_MAX;
            report(exchange->query, &exchange->answer, false);
        }
    }
    send_waiting(&resolver->send);
}

struct resolver *resolver_create(struct lane *lane)
{
    struct resolver *resolver = malloc(sizeof *resolver);

    if (resolver) {
        *resolver = (struct resolver){.references = 1, .lane = lane, .send.run = send_waiting};
        fair_queue_init(&resolver->waiting);
        list_init(&resolver->exchanges);
    }
    return resolver;
}

struct resolver *resolver_hold(struct resolver *resolver)
{
    resolver->references++;
    return resolver;
}

void resolver_release(struct resolver *resolver)
{
    if (--resolver->references > 0)
        return;
    dns_client_destroy(resolver->client);
    timer_cancel(resolver->lane, &resolver->poll);
    hosts_clear(&resolver->hosts);
    free(resolver);
}

void resolver_configure(struct resolver *resolver, const union ip *servers, size_t count)
{
    resolver->servers.count = (unsigned)MIN(count, DNS_SERVERS_MAX);
    for (unsigned i = 0; i < resolver->servers.count; i++)
        resolver->servers.addresses[i] = servers[i];
    resolver->refresh_ms = 0;
    refresh(resolver);
    send_waiting(&resolver->send);
}

void resolver_ask(struct resolver *resolver, struct query *query)
{
    refresh(resolver);
    begin(resolver, query);
    send_waiting(&resolver->send);
}

void resolver_cancel(struct query *query)
{
    if (query->exchange)
        detach(query->exchange);
    else if (query->is_open)
        fair_queue_remove(&query->share->queries, &query->link);
    query->is_open = false;
}
