#include "upstream/order.h"

#include "base/hash.h"

#include <string.h>
#include <sys/param.h>

/* The order in which addresses are tried. */
enum priority {
    PRIORITY_ON_TRIAL,
    PRIORITY_UP,
    PRIORITY_DOWN,
    PRIORITY_NEVER,
    PRIORITY_COUNT
};

static uint64_t hash_host(const struct hash_key *key, const union ip *ip)
{
    if (ip->sa.sa_family == AF_INET)
        return hash_bytes(key, &ip->v4.sin_addr, sizeof ip->v4.sin_addr);
    return hash_bytes(key, &ip->v6.sin6_addr,
                      ip->sa.sa_family == AF_INET6 ? sizeof ip->v6.sin6_addr : 0);
}

uint64_t upstream_hash(const struct upstream *upstream, const union ip *client)
{
    static const struct hash_key fixed = {{0x61726b6e657464, 0x736f75726365}};
    const char *text = upstream->address.text;
    struct hash_key key = {{hash_bytes(&fixed, text, strlen(text)), fixed.words[1]}};

    return hash_host(&key, client);
}

static enum priority priority_of(struct upstream *upstream, struct host *host,
                                 const struct balance_request *request, bool may_try)
{
    bool is_checked = group_settings_has_check(request->settings);

    if (host->disabled || (is_checked && !host->has_verdict))
        return PRIORITY_NEVER;
    if (!host->down)
        return PRIORITY_UP;
    if (!may_try || is_checked || host->retry_ms > request->now_ms)
        return request->settings->when_all_down == CONFIG_ALL_DOWN_TRY ? PRIORITY_DOWN
                                                                       : PRIORITY_NEVER;
    upstream_begin_trial(upstream, host, request);
    return PRIORITY_ON_TRIAL;
}

/* The addresses of one standing, by family: IPv6 first. */
struct queues {
    const union ip *addresses[2][ANSWER_ADDRESSES_MAX];
    unsigned counts[2];
};

/* Rendezvous hashing again, so that only the clients of an address that goes have to move. */
static unsigned best_by_hash(const union ip *const *addresses, unsigned count, uint64_t client_hash)
{
    const struct hash_key key = {{client_hash}};
    uint64_t top = 0;
    unsigned best = 0;

    for (unsigned i = 0; i < count; i++) {
        uint64_t score = hash_host(&key, addresses[i]);
        if (score > top) {
            top = score;
            best = i;
        }
    }
    return best;
}

/* `turn` is the client's hash for source-hash, and otherwise a count. */
static unsigned interleave(const struct queues *queues, bool hashed, uint64_t turn, union ip *out,
                           unsigned max)
{
    uint64_t starts[2];
    unsigned count = 0;

    for (unsigned family = 0; family < 2; family++)
        starts[family] =
            hashed ? best_by_hash(queues->addresses[family], queues->counts[family], turn) : turn;
    for (unsigned i = 0; i < MAX(queues->counts[0], queues->counts[1]); i++)
        for (unsigned family = 0; family < 2 && count < max; family++)
            if (i < queues->counts[family])
                out[count++] =
                    *queues->addresses[family][(starts[family] + i) % queues->counts[family]];
    return count;
}

/* An address of the other family could win the race, and would not see the client's address. */
static void prefer_family(struct queues *queues, sa_family_t family)
{
    unsigned own = family != AF_INET6;

    if (family != AF_UNIX && queues->counts[own] > 0)
        queues->counts[!own] = 0;
}

static unsigned order_hosts(struct upstream *upstream, const struct balance_request *request,
                            union ip *addresses, unsigned max)
{
    struct queues queues[PRIORITY_COUNT] = {0};
    unsigned count = 0;

    pthread_mutex_lock(&upstream->lock);
    bool hashed = request->settings->balance == CONFIG_BALANCE_SOURCE_HASH;
    uint64_t turn = hashed ? upstream_hash(upstream, request->client) : upstream->turn++;
    for (struct host *host = upstream->hosts; host < upstream->hosts + upstream->host_count;
         host++) {
        const unsigned *trials = queues[PRIORITY_ON_TRIAL].counts;
        struct queues *queue =
            &queues[priority_of(upstream, host, request, trials[0] + trials[1] == 0)];
        unsigned family = host->ip.sa.sa_family != AF_INET6;
        queue->addresses[family][queue->counts[family]++] = &host->ip;
    }
    for (struct queues *queue = queues; queue < queues + PRIORITY_NEVER; queue++) {
        if (request->settings->transparent)
            prefer_family(queue, request->client->sa.sa_family);
        count += interleave(queue, hashed, turn, addresses + count, max - count);
    }
    pthread_mutex_unlock(&upstream->lock);
    return count;
}

unsigned upstream_order(struct upstream *upstream, const struct balance_request *request,
                        union ip *addresses, unsigned max)
{
    const struct address *address = &upstream->address;
    unsigned count = 1;

    if (address->kind == ADDRESS_IP && upstream->hosts_up > 0)
        addresses[0] = address->ip;
    else
        count = order_hosts(upstream, request, addresses, max);
    for (unsigned i = 0; i < count && address->port_count > 1; i++)
        ip_set_port(&addresses[i], (uint16_t)(address->port + request->port_offset));
    return count;
}
