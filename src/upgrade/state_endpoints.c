#include "upgrade/state.h"

#include "base/text.h"
#include "server/roster.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    COUNTERS = sizeof(struct tally) / sizeof(counter),
    COUNTER_NAME_BYTES = 48,
};

#define DURATION_MOST_MS (BOUND_DURATION_DAYS * UINT64_C(86400000))

/* Counters travel by name, so that a release can add some. */
struct counter_names {
    char names[COUNTERS][COUNTER_NAME_BYTES];
};

static void name_counters(struct counter_names *out, size_t offset, size_t size, const char *group,
                          const char *const *members)
{
    for (size_t i = 0; i < size / sizeof(counter); i++) {
        char *name = out->names[offset / sizeof(counter) + i];
        if (members)
            snprintf(name, COUNTER_NAME_BYTES, "%s.%s", group, members[i]);
        else
            snprintf(name, COUNTER_NAME_BYTES, "%s.%zu", group, i);
    }
}

static void name_all_counters(struct counter_names *out)
{
#define NAME(field, members)                                                                       \
    name_counters(out, offsetof(struct tally, field), sizeof((struct tally *)NULL)->field, #field, \
                  members)
    NAME(bytes, NULL);
    NAME(datagrams, NULL);
    NAME(opened, NULL);
    NAME(closed, close_reason_names);
    NAME(refused, refusal_names);
    NAME(dropped, drop_reason_names);
    NAME(connects, NULL);
    NAME(connect_us, NULL);
    NAME(handshakes, NULL);
}

static void save_tally(struct parcel *parcel, const struct counter_names *names,
                       const struct account *account, enum protocol protocol)
{
    struct tally sum = {0};

    account_sum(account, protocol, &sum);
    for (size_t i = 0; i < COUNTERS; i++) {
        uint64_t value = ((counter *)&sum)[i];
        if (value > 0) {
            pack_text(parcel, names->names[i]);
            pack_number(parcel, value);
        }
    }
    pack_text(parcel, "");
}

static void load_tally(struct unpacker *record, const struct counter_names *names,
                       struct account *account, enum protocol protocol)
{
    for (const char *name; *(name = unpack_text(record));) {
        uint64_t value = unpack_number(record, UINT64_MAX);
        for (size_t i = 0; i < COUNTERS; i++)
            if (strcmp(name, names->names[i]) == 0)
                counter_add((counter *)account_tally(account, 0, protocol) + i, value);
    }
}

static void save_upstream(struct parcel *parcel, struct upstream *upstream, uint64_t now_ms)
{
    struct host hosts[ANSWER_ADDRESSES_MOST];
    unsigned count = upstream_hosts(upstream, hosts);

    pack_text(parcel, upstream->address->text);
    pack_number(parcel, upstream->disabled);
    pack_number(parcel, upstream->opened);
    pack_number(parcel, upstream->failures);
    pack_number(parcel, count);
    for (const struct host *host = hosts; host < hosts + count; host++) {
        pack_ip(parcel, &host->ip);
        pack_number(parcel, host->down);
        pack_number(parcel, host->streak);
        pack_number(parcel, host->retry_ms > now_ms ? host->retry_ms - now_ms : 0);
    }
}

/* `upstream` is NULL for one that the file no longer has. */
static void load_upstream(struct unpacker *record, struct upstream *upstream, uint64_t now_ms)
{
    struct host hosts[ANSWER_ADDRESSES_MOST];
    bool disabled = unpack_flag(record);
    uint64_t opened = unpack_number(record, UINT64_MAX);
    uint64_t failures = unpack_number(record, UINT64_MAX);
    unsigned count = (unsigned)unpack_number(record, ANSWER_ADDRESSES_MOST);

    for (struct host *host = hosts; host < hosts + count; host++) {
        host->ip = unpack_ip(record);
        unpack_expect(record, host->ip.sa.sa_family == AF_INET ||
                                  host->ip.sa.sa_family == AF_INET6 || !upstream ||
                                  upstream->address->kind == ADDRESS_UNIX);
        host->down = unpack_flag(record);
        host->streak = (unsigned)unpack_number(record, UINT16_MAX);
        host->retry_ms = now_ms + unpack_number(record, DURATION_MOST_MS);
    }
    if (!upstream || record->parcel->failed)
        return;
    upstream->disabled = disabled;
    upstream->opened += opened;
    upstream->failures += failures;
    upstream_inherit_hosts(upstream, hosts, count);
}

static void save_endpoint(struct parcel *parcel, const struct counter_names *names,
                          const struct endpoint *endpoint, uint64_t now_ms)
{
    const struct endpoint_config *config = endpoint->config;
    const struct balancer *balancer = endpoint->balancer;
    size_t start = pack_record(parcel, RECORD_ENDPOINT);

    pack_text(parcel, config->name);
    pack_number(parcel, config->tcp);
    pack_number(parcel, config->udp);
    pack_number(parcel, config->echo);
    pack_number(parcel, config->tcp_idle_ms);
    pack_number(parcel, config->udp_idle_ms);
    pack_number(parcel, config->half_close_ms);
    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        save_tally(parcel, names, endpoint->account, protocol);
    for (size_t i = 0; balancer && i < balancer->seat_count; i++)
        if (balancer->seats[i].is_first)
            save_upstream(parcel, balancer->seats[i].upstream, now_ms);
    pack_text(parcel, "");
    pack_record_end(parcel, start);
}

void endpoints_save(struct handover *handover)
{
    const struct server *server = handover->server;
    struct counter_names names;

    name_all_counters(&names);
    for (size_t i = 0; i < server->roster->count; i++)
        save_endpoint(&handover->parcel, &names, server->roster->by_name[i],
                      lane_now_ms(server_lane(server)));
}

/* For sessions that no endpoint of the file fits. Returns NULL when out of memory. */
static struct endpoint *create_stand_in(const struct endpoint_config *saved, bool echo,
                                        const struct endpoint *namesake, unsigned lane_count)
{
    struct endpoint_config *config = malloc(sizeof *config);
    if (!config)
        return NULL;

    *config = *saved;
    config->echo = echo;
    config->name = strdup(saved->name);
    struct endpoint *endpoint = config->name ? endpoint_create(config, namesake, lane_count) : NULL;
    endpoint_config_release(config);
    return endpoint;
}

/* Returns the endpoint that stands for it in the roster, or NULL. */
static struct endpoint *load_endpoint(struct handover *handover, struct unpacker *record,
                                      const struct counter_names *names, const char *name)
{
    const struct server *server = handover->server;
    struct heritage *heritage = &handover->heritages[handover->heritage_count++];
    struct endpoint_config saved = {.references = 1, .name = (char *)name};
    struct endpoint *endpoint = roster_find(server->roster, name);

    saved.tcp = unpack_flag(record);
    saved.udp = unpack_flag(record);
    saved.echo = unpack_flag(record);
    saved.tcp_idle_ms = unpack_number(record, DURATION_MOST_MS);
    saved.udp_idle_ms = unpack_number(record, DURATION_MOST_MS);
    saved.half_close_ms = unpack_number(record, DURATION_MOST_MS);

    bool echo = endpoint ? endpoint->config->echo : saved.echo;
    endpoint = endpoint ? endpoint_hold(endpoint)
                        : create_stand_in(&saved, echo, NULL, server->shard_count);
    heritage->by_echo[echo] = endpoint;
    if (!endpoint ||
        !(heritage->by_echo[!echo] = create_stand_in(&saved, !echo, endpoint, server->shard_count)))
        return NULL;

    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        load_tally(record, names, endpoint->account, protocol);
    for (const char *address; *(address = unpack_text(record));)
        load_upstream(record, balancer_find(endpoint->balancer, address),
                      lane_now_ms(server_lane(server)));
    return endpoint;
}

static size_t count_records(struct parcel *parcel)
{
    struct unpacker all = unpack(parcel);
    struct unpacker record;
    size_t count = 0;

    while (unpack_record(&all, RECORD_ENDPOINT, &record))
        count++;
    return count;
}

/* Returns how many it wrote to `removed`, or -1 when out of memory. */
static long load_all(struct handover *handover, struct endpoint **removed)
{
    struct unpacker all = unpack(&handover->parcel);
    struct unpacker record;
    struct counter_names names;
    const char *previous = "";
    long count = 0;

    name_all_counters(&names);
    while (unpack_record(&all, RECORD_ENDPOINT, &record)) {
        const char *name = unpack_text(&record);
        if (!unpack_expect(&record, strcmp(previous, name) < 0 && text_is_plain(name) &&
                                        strlen(name) <= BOUND_NAME_BYTES))
            break;
        previous = name;
        struct endpoint *endpoint = load_endpoint(handover, &record, &names, name);
        if (!endpoint)
            return -1;
        if (!roster_find(handover->server->roster, name))
            removed[count++] = endpoint;
    }
    return count;
}

void endpoints_load(struct handover *handover)
{
    size_t room = count_records(&handover->parcel) + 1;
    struct endpoint **removed = calloc(room, sizeof(struct endpoint *));
    struct roster *roster = NULL;

    handover->heritages = calloc(room, sizeof(struct heritage));
    long count = removed && handover->heritages ? load_all(handover, removed) : -1;
    if (count >= 0)
        roster = roster_with_removed(handover->server->roster, removed, (size_t)count);
    if (roster)
        server_set_roster(handover->server, roster);
    else
        handover->error = -ENOMEM;
    free(removed);
}
