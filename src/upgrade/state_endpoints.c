#include "upgrade/state.h"

#include "base/text.h"
#include "server/endpoint_table.h"
#include "upgrade/state_counters.h"
#include "upstream/check/check.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DURATION_MAX_MS (BOUND_DURATION_DAYS * UINT64_C(86400000))

static void save_upstream(struct wire_message *message, struct upstream *upstream, bool removed,
                          uint64_t now_ms)
{
    struct host hosts[ANSWER_ADDRESSES_MAX];
    unsigned count = upstream_hosts(upstream, hosts);
    char *reason = upstream_reason(upstream);

    pack_text(message, upstream->address.text);
    pack_text(message, upstream->key.scope);
    pack_number(message, upstream->disabled && !removed); /* should it come back */
    pack_number(message, upstream->opened);
    pack_number(message, upstream->failures);
    pack_number(message, now_ms - MIN(upstream->up_since_ms, now_ms));
    pack_number(message, upstream->on_loss != NULL);
    pack_text(message, reason);
    free(reason);
    pack_number(message, count);
    for (const struct host *host = hosts; host < hosts + count; host++) {
        pack_ip(message, &host->ip);
        pack_number(message, host->down);
        pack_number(message, host->streak);
        pack_number(message, host->retry_ms > now_ms ? host->retry_ms - now_ms : 0);
        pack_number(message, host->has_verdict && !upstream->checks_ended);
        pack_number(message, host->disabled && !removed);
        pack_number(message, host->failed_checks);
        pack_number(message, host->lost_ms > 0);
        pack_number(message, now_ms - MIN(host->lost_ms, now_ms));
    }
}

/* Takes a NULL `upstream`. */
static void load_upstream(const struct handover *handover, struct wire_reader *record,
                          struct upstream *upstream)
{
    unsigned format = handover->format;
    uint64_t now_ms = lane_now_ms(server_lane(handover->server));
    struct host hosts[ANSWER_ADDRESSES_MAX];
    bool disabled = unpack_flag(record);
    uint64_t opened = unpack_number(record, UINT64_MAX);
    uint64_t failures = unpack_number(record, UINT64_MAX);
    uint64_t up_since_ms = format > 1 ? unpack_moment(record, now_ms) : 0;
    bool closes_on_loss = format > 1 && unpack_flag(record);
    const char *reason = format > 1 ? unpack_text(record) : "";
    unsigned count = (unsigned)unpack_number(record, ANSWER_ADDRESSES_MAX);

    for (struct host *host = hosts; host < hosts + count; host++) {
        *host = (struct host){.ip = unpack_ip(record)};
        unpack_expect(record, host->ip.sa.sa_family == AF_INET ||
                                  host->ip.sa.sa_family == AF_INET6 || !upstream ||
                                  upstream->address.kind == ADDRESS_UNIX);
        host->down = unpack_flag(record);
        host->streak = (unsigned)unpack_number(record, UINT16_MAX);
        host->retry_ms = now_ms + unpack_number(record, DURATION_MAX_MS);
        /* Format 1 says "up" also of an address that was never checked. */
        host->has_verdict = host->down;
        if (format == 1)
            continue;
        host->has_verdict = unpack_flag(record);
        host->disabled = unpack_flag(record);
        host->failed_checks = (unsigned)unpack_number(record, BOUND_CHECK_STREAK);
        bool is_lost = unpack_flag(record);
        host->lost_ms = unpack_moment(record, now_ms) * is_lost;
    }
    if (!upstream || record->message->failed)
        return;
    upstream->disabled = disabled;
    upstream->opened += opened;
    upstream->failures += failures;
    if (*reason)
        upstream_set_reason(upstream, reason);
    upstream_inherit_hosts(upstream, hosts, count);
    upstream->up_since_ms = up_since_ms;
    /* The new configuration overrules it, if it has a setting for this upstream. */
    upstream->on_loss = closes_on_loss ? server_on_loss(handover->server) : NULL;
    check_new_addresses(upstream->check);
}

/* Open sessions go by these if the new configuration has no such endpoint. */
static void save_settings(struct wire_message *message, const struct endpoint_config *config)
{
    pack_number(message, config->tcp);
    pack_number(message, config->udp);
    pack_number(message, config->echo);
    pack_number(message, config->tcp_idle_ms);
    pack_number(message, config->udp_idle_ms);
    pack_number(message, config->half_close_ms);
    pack_number(message, config->exchange_idle_ms);
    pack_number(message, config->log_sessions);
    pack_number(message, config->keep_tos);
    pack_number(message, config->max_sessions_per_source);
    pack_number(message, config->datagram_rate_per_source);
    for (unsigned scope = 0; scope < BANDWIDTH_SCOPES; scope++)
        pack_number(message, config->bandwidth[scope]);
}

static void load_settings(struct wire_reader *record, unsigned format,
                          struct endpoint_config *config)
{
    config->tcp = unpack_flag(record);
    config->udp = unpack_flag(record);
    config->echo = unpack_flag(record);
    config->tcp_idle_ms = unpack_number(record, DURATION_MAX_MS);
    config->udp_idle_ms = unpack_number(record, DURATION_MAX_MS);
    config->half_close_ms = unpack_number(record, DURATION_MAX_MS);
    if (format == 1) {
        /* That release applied the shorter of the two after a half-close. */
        if (config->tcp_idle_ms > 0)
            config->half_close_ms = MIN(config->half_close_ms, config->tcp_idle_ms);
        config->log_sessions = true;
        return;
    }
    config->exchange_idle_ms = unpack_number(record, DURATION_MAX_MS);
    config->log_sessions = unpack_flag(record);
    config->keep_tos = unpack_flag(record);
    config->max_sessions_per_source = (uint32_t)unpack_number(record, BOUND_SESSIONS);
    config->datagram_rate_per_source = (uint32_t)unpack_number(record, BOUND_RATE);
    for (unsigned scope = 0; scope < BANDWIDTH_SCOPES; scope++) {
        uint64_t rate = unpack_number(record, BANDWIDTH_MAX);
        if (unpack_expect(record, rate == 0 || rate >= BANDWIDTH_MIN))
            config->bandwidth[scope] = rate;
    }
}

static void save_endpoint(struct wire_message *message, const struct counter_names *names,
                          const struct endpoint *endpoint, uint64_t now_ms)
{
    const struct endpoint_config *config = endpoint->config;

    size_t start = pack_record(message, RECORD_ENDPOINT);

    pack_text(message, config->name);
    save_settings(message, config);
    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        counters_save(message, names, endpoint->core->stats, protocol);
    for (size_t i = 0; i < registry_count_with_removed(endpoint->upstreams); i++)
        save_upstream(message, registry_get(endpoint->upstreams, i).upstream,
                      i >= registry_count(endpoint->upstreams), now_ms);
    pack_text(message, "");
    for (size_t i = 0; endpoint->route_stats && i < config->route_count; i++) {
        pack_text(message, endpoint->route_stats[i]->name);
        pack_number(message, endpoint->route_stats[i]->opened);
    }
    pack_text(message, "");
    pack_record_end(message, start);
}

static void save_srv(struct wire_message *message, const struct srv *srv)
{
    size_t start = pack_record(message, RECORD_SRV);

    pack_text(message, srv->placeholder->endpoint_name);
    pack_text(message, srv->placeholder->address.text);
    pack_number(message, srv->member_count);
    for (unsigned i = 0; i < srv->member_count; i++) {
        const struct srv_record *record = &srv->members[i].record;
        pack_number(message, record->priority);
        pack_number(message, record->weight);
        pack_number(message, record->port);
        pack_text(message, record->target);
    }
    pack_record_end(message, start);
}

/* An answer that this process has had itself is the newer one. */
static void load_srv(struct handover *handover, struct wire_reader *record)
{
    const struct endpoint *endpoint =
        endpoint_table_find(server_current_endpoints(handover->server), unpack_text(record));
    const char *name = unpack_text(record);
    struct srv *srv =
        endpoint ? srv_table_find(registry_srv_table(endpoint->upstreams), name) : NULL;
    unsigned count = (unsigned)unpack_number(record, SRV_MEMBERS_MAX);
    struct srv_record records[SRV_MEMBERS_MAX];

    for (struct srv_record *each = records; each < records + count; each++) {
        each->priority = (uint16_t)unpack_number(record, UINT16_MAX);
        each->weight = (uint16_t)unpack_number(record, UINT16_MAX);
        each->port = (uint16_t)unpack_number(record, UINT16_MAX);
        int length = snprintf(each->target, sizeof each->target, "%s", unpack_text(record));
        unpack_expect(record, length < SRV_TARGET_BYTES);
    }
    if (srv && srv->version == 0 && !record->message->failed)
        unpack_expect(record, !srv_set_records(srv, records, count));
}

void endpoints_save(struct handover *handover)
{
    const struct endpoint_table *table = server_current_endpoints(handover->server);
    struct counter_names names;

    counter_names_init(&names);
    for (size_t i = 0; i < table->count; i++) {
        const struct srv_table *srvs = registry_srv_table(table->by_name[i]->upstreams);

        save_endpoint(&handover->message, &names, table->by_name[i],
                      lane_now_ms(server_lane(handover->server)));
        for (size_t j = 0; srvs && j < srvs->count; j++)
            if (srvs->by_name[j]->version > 0)
                save_srv(&handover->message, srvs->by_name[j]);
    }
}

static void load_routes(struct wire_reader *record, const struct endpoint *endpoint)
{
    for (const char *name; *(name = unpack_text(record));) {
        const struct route_config *route = config_find_route(endpoint->config, name);
        uint64_t opened = unpack_number(record, UINT64_MAX);

        if (route)
            endpoint->route_stats[route - endpoint->config->routes]->opened += opened;
    }
}

/* Returns the endpoint that stands for it in the table, or NULL. */
static struct endpoint *load_endpoint(struct handover *handover, struct wire_reader *record,
                                      const struct counter_names *names, const char *name)
{
    struct server *server = handover->server;
    struct restored_endpoint *restored = &handover->endpoints[handover->endpoint_count++];
    struct endpoint_config saved = {.references = 1, .name = (char *)name};
    struct endpoint *endpoint = endpoint_table_find(server_current_endpoints(server), name);

    load_settings(record, handover->format, &saved);
    endpoint = endpoint ? endpoint_hold(endpoint)
                        : endpoint_create_removed(&saved, NULL, server_shared(server));
    restored->endpoint = endpoint;
    if (!endpoint)
        return NULL;
    saved.echo = !endpoint->config->echo;
    restored->opposite = endpoint_core_create(&saved, endpoint->core, server_shared(server));
    if (!restored->opposite ||
        (registry_srv_table(endpoint->upstreams) && !registry_activate(endpoint->upstreams)))
        return NULL;

    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        counters_load(record, names, endpoint->core->stats, protocol);
    for (const char *address; *(address = unpack_text(record));) {
        struct upstream_key key = {address, handover->format > 1 ? unpack_text(record) : ""};

        if (unpack_expect(record,
                          text_is_plain(key.scope) && strlen(key.scope) <= BOUND_NAME_BYTES))
            load_upstream(handover, record, registry_adopt(endpoint->upstreams, name, key));
    }
    if (handover->format > 1)
        load_routes(record, endpoint);
    return registry_spread_disabled(endpoint->upstreams) ? endpoint : NULL;
}

static size_t count_records(struct wire_message *message)
{
    struct wire_reader all = unpack(message);
    struct wire_reader record;
    size_t count = 0;

    while (unpack_record(&all, RECORD_ENDPOINT, &record))
        count++;
    return count;
}

/* Returns how many it wrote to `removed`, or -1 when out of memory. */
static long load_all(struct handover *handover, struct endpoint **removed)
{
    struct wire_reader all = unpack(&handover->message);
    struct wire_reader record;
    struct counter_names names;
    const char *previous = "";
    long count = 0;

    while (unpack_record(&all, RECORD_SRV, &record))
        load_srv(handover, &record);
    all = unpack(&handover->message);
    counter_names_init(&names);
    while (unpack_record(&all, RECORD_ENDPOINT, &record)) {
        const char *name = unpack_text(&record);
        if (!unpack_expect(&record, strcmp(previous, name) < 0 && text_is_plain(name) &&
                                        strlen(name) <= BOUND_NAME_BYTES))
            break;
        previous = name;
        struct endpoint *endpoint = load_endpoint(handover, &record, &names, name);
        if (!endpoint)
            return -1;
        if (!endpoint_table_find(server_current_endpoints(handover->server), name))
            removed[count++] = endpoint;
    }
    return count;
}

void endpoints_load(struct handover *handover)
{
    size_t room = count_records(&handover->message) + 1;
    struct endpoint **removed = calloc(room, sizeof(struct endpoint *));
    struct endpoint_table *table = NULL;

    handover->endpoints = calloc(room, sizeof(struct restored_endpoint));
    long count = removed && handover->endpoints ? load_all(handover, removed) : -1;
    if (count >= 0)
        table = endpoint_table_with_removed(server_current_endpoints(handover->server), removed,
                                            (size_t)count);
    if (table)
        server_set_endpoints(handover->server, table);
    else
        handover->error = -ENOMEM;
    free(removed);
}

void endpoint_names_save(struct handover *handover)
{
    const struct endpoint_table *table = server_current_endpoints(handover->server);

    wire_clear(&handover->message);
    for (size_t i = 0; i < table->configured; i++)
        pack_text(&handover->message, table->endpoints[i]->config->name);
    pack_text(&handover->message, "");
}

/* Out of memory, no endpoint goes on, and sessions finish their set-up where they are. */
void endpoint_names_load(struct handover *handover)
{
    const struct endpoint_table *table = server_current_endpoints(handover->server);
    struct wire_reader names = unpack(&handover->message);

    handover->goes_on = calloc(table->count + 1, sizeof *handover->goes_on);
    for (const char *name; handover->goes_on && *(name = unpack_text(&names));)
        if (endpoint_table_find(table, name))
            handover->goes_on[endpoint_table_position(table, name)] = true;
    wire_clear(&handover->message);
}
