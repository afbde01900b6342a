#include "session/udp/quic_partial.h"

#include "net/quic/crypto_stream.h"
#include "session/udp/dispatch.h"

#include <stdlib.h>
#include <string.h>

enum {
    HELLOS_MAX = 1024,
    BYTES_MAX = 8 << 20,
    DATAGRAMS_EACH = 32,
    BYTES_EACH = 64 << 10,
    PATIENCE_MS = 5000, /* a client sends again after 1 s and after 3 s */
    SWEEP_MS = 100,
    WINDOW_MS = 100,
    WORK_PER_WINDOW = 2000,
    WORK_BYTES = 2048,
};

struct partial_key {
    struct udp_key client;
    struct quic_id id;
};

struct partial_hello {
    struct table_entry entry;
    struct list link;
    struct partial_key key;
    struct listener *listener;
    struct endpoint_core *core; /* counted, which keeps the account */
    struct hello_account *account;
    struct list account_link;
    uint64_t began_ms;
    struct crypto_stream stream;
    struct list datagrams;
    unsigned datagram_count;
    size_t datagram_bytes;
    size_t charged; /* to the bytes of the lane and of the account */
};

struct partial_hellos {
    struct lane_state *lane_state;
    struct table table;
    struct list all; /* oldest first */
    unsigned count;
    size_t bytes;
    struct timer sweep;
    uint64_t window_ms; /* when it began */
    size_t work;        /* in that window */
};

static struct partial_hellos *hellos_of(struct lane_state *lane_state)
{
    if (lane_state->partial_hellos)
        return lane_state->partial_hellos;
    if (!lane_state->quic_cipher && !(lane_state->quic_cipher = quic_cipher_create()))
        return NULL;

    struct partial_hellos *hellos = malloc(sizeof *hellos);
    if (!hellos)
        return NULL;
    *hellos = (struct partial_hellos){lane_state, .table.key = lane_state->udp_sessions.key};
    list_init(&hellos->all);
    return lane_state->partial_hellos = hellos;
}

/* Returns NULL when out of memory. */
static struct hello_account *account_of(const struct listener *listener)
{
    struct eviction_queue *queue =
        udp_holdings_queue(listener->serving.endpoint->core->udp, listener->lane_state);

    return queue ? &queue->hello_account : NULL;
}

/* Whether the endpoint may have `own` of the `all` that its lane has. */
static bool is_within_share(const struct endpoint_core *core, size_t own, size_t all, size_t limit)
{
    return all <= limit &&
           share_is_fair(core->share, (int64_t)own, (int64_t)(limit - all), (int64_t)limit);
}

bool partial_hellos_admit(struct listener *listener, const struct udp_key *key,
                          const struct datagram_run *datagram)
{
    struct lane_state *lane_state = listener->lane_state;
    struct partial_hellos *hellos = hellos_of(lane_state);
    struct hello_account *account = account_of(listener);
    uint64_t now_ms = lane_now_ms(lane_state->lane);

    if (!hellos || !account ||
        !admission_follows_rules(lane_state, listener->serving.endpoint, PROTOCOL_UDP, &key->peer,
                                 udp_key_client(key))) {
        udp_count_drops(listener, DROP_REFUSED, 1);
        return false;
    }
    if (now_ms - hellos->window_ms >= WINDOW_MS) {
        hellos->window_ms = now_ms;
        hellos->work = 0;
    }
    if (account->window_ms != hellos->window_ms) {
        account->window_ms = hellos->window_ms;
        account->work = 0;
    }
    if (!is_within_share(listener->serving.endpoint->core, account->work, hellos->work + 1,
                         WORK_PER_WINDOW)) {
        udp_count_drops(listener, DROP_QUIC_RATE, 1);
        LOG_LIMITED(LOG_LEVEL_WARNING,
                    "endpoint \"%s\": dropped a datagram of %s: too many new QUIC connections for "
                    "one lane; unless this is a flood, set reuseport",
                    listener->serving.endpoint->core->name, ip_format(udp_key_client(key)).text);
        return false;
    }

    size_t work = (datagram->size + WORK_BYTES - 1) / WORK_BYTES;
    hellos->work += work;
    account->work += work;
    return true;
}

static void charge(struct partial_hello *partial, size_t bytes)
{
    partial->listener->lane_state->partial_hellos->bytes += bytes - partial->charged;
    partial->account->bytes += bytes - partial->charged;
    partial->charged = bytes;
}

static void free_datagrams(struct partial_hello *partial)
{
    LIST_EACH (link, &partial->datagrams)
        free(CONTAINER_OF(link, struct held_run, link));
    list_init(&partial->datagrams);
    partial->datagram_count = 0;
    partial->datagram_bytes = 0;
}

static void destroy(struct partial_hello *partial)
{
    struct listener *listener = partial->listener;
    struct lane_state *lane_state = listener->lane_state;
    struct partial_hellos *hellos = lane_state->partial_hellos;

    table_remove(&hellos->table, &partial->entry);
    list_remove(&partial->link);
    charge(partial, 0);
    list_remove(&partial->account_link);
    partial->account->count--;
    endpoint_core_release(partial->core);
    if (--hellos->count == 0)
        timer_cancel(lane_state->lane, &hellos->sweep);
    free_datagrams(partial);
    crypto_stream_clear(&partial->stream);
    free(partial);
    listener_end_hold(listener);
}

static void give_up(struct partial_hello *partial)
{
    udp_count_drops(partial->listener, DROP_QUIC_INCOMPLETE, partial->datagram_count);
    destroy(partial);
}

/* It looks at all of them, so that a stop does not wait for a hello that can get no session. */
static void sweep(struct timer *timer)
{
    struct partial_hellos *hellos = CONTAINER_OF(timer, struct partial_hellos, sweep);
    struct lane *lane = hellos->lane_state->lane;

    timer_start(lane, timer, SWEEP_MS, sweep);
    LIST_EACH (link, &hellos->all) {
        struct partial_hello *partial = CONTAINER_OF(link, struct partial_hello, link);

        if (!partial->listener->serving.endpoint ||
            lane_now_ms(lane) - partial->began_ms >= PATIENCE_MS)
            give_up(partial);
    }
}

struct partial_hello *partial_hello_get(struct listener *listener, const struct udp_key *key,
                                        const struct quic_id *id)
{
    struct lane_state *lane_state = listener->lane_state;
    struct partial_hellos *hellos = lane_state->partial_hellos;
    struct partial_key wanted;

    memset(&wanted, 0, sizeof wanted);
    memcpy(&wanted.client, key, udp_key_size(key));
    wanted.id = *id;

    struct table_entry *entry = table_find(&hellos->table, &wanted, sizeof wanted);
    if (entry)
        return CONTAINER_OF(entry, struct partial_hello, entry);

    struct partial_hello *partial = malloc(sizeof *partial);
    if (!partial)
        return NULL;
    *partial =
        (struct partial_hello){.listener = listener, .began_ms = lane_now_ms(lane_state->lane)};
    memcpy(&partial->key, &wanted, sizeof wanted);
    if (table_add(&hellos->table, &partial->entry, &partial->key, sizeof partial->key) < 0) {
        free(partial);
        return NULL;
    }
    list_init(&partial->datagrams);
    list_insert(&hellos->all, &partial->link);
    partial->core = endpoint_core_hold(listener->serving.endpoint->core);
    partial->account = account_of(listener);
    list_insert(&partial->account->hellos, &partial->account_link);
    partial->account->count++;
    if (hellos->count++ == 0)
        timer_start(lane_state->lane, &hellos->sweep, SWEEP_MS, sweep);
    listener_begin_hold(listener);
    return partial;
}

int partial_hello_read(struct partial_hello *partial, const struct datagram_run *datagram,
                       struct client_hello *hello)
{
    return crypto_stream_add(&partial->stream, partial->listener->lane_state->quic_cipher,
                             quic_span_of(datagram), hello);
}

static void hold(struct partial_hello *partial, const struct datagram_run *datagram)
{
    bool fits = partial->datagram_count < DATAGRAMS_EACH &&
                partial->datagram_bytes + datagram->size <= BYTES_EACH;
    struct held_run *held = fits ? held_run_create(&partial->key.client, datagram) : NULL;

    if (!held)
        return udp_count_drops(partial->listener, DROP_QUIC_INCOMPLETE, 1);
    list_insert(&partial->datagrams, &held->link);
    partial->datagram_count++;
    partial->datagram_bytes += datagram->size;
}

/* An endpoint makes room only among its own hellos, and this one may be the oldest of those. */
static void keep_to_share(struct partial_hello *partial)
{
    const struct partial_hellos *hellos = partial->listener->lane_state->partial_hellos;
    struct endpoint_core *core = endpoint_core_hold(partial->core);
    const struct hello_account *account = partial->account;

    charge(partial, sizeof *partial + crypto_stream_memory(&partial->stream) +
                        partial->datagram_count * sizeof(struct held_run) +
                        partial->datagram_bytes);
    LIST_EACH (link, &account->hellos) {
        if (is_within_share(core, account->count, hellos->count, HELLOS_MAX) &&
            is_within_share(core, account->bytes, hellos->bytes, BYTES_MAX))
            break;
        give_up(CONTAINER_OF(link, struct partial_hello, account_link));
    }
    endpoint_core_release(core);
}

void partial_hello_keep(struct partial_hello *partial, const struct datagram_run *datagram)
{
    if (datagram)
        hold(partial, datagram);
    if (partial->datagram_count == 0)
        destroy(partial);
    else
        keep_to_share(partial);
}

const struct list *partial_hello_datagrams(const struct partial_hello *partial)
{
    return &partial->datagrams;
}

void partial_hello_finish(struct partial_hello *partial, bool route_waits)
{
    if (partial->datagram_count > 0)
        udp_tx_flush(partial->listener->lane_state->udp_tx);
    if (!route_waits)
        return destroy(partial);
    free_datagrams(partial);
    keep_to_share(partial);
}

void partial_hellos_visit(struct lane_state *lane_state, udp_held_fn *visit, void *context)
{
    if (!lane_state->partial_hellos)
        return;
    LIST_EACH (link, &lane_state->partial_hellos->all) {
        const struct partial_hello *partial = CONTAINER_OF(link, struct partial_hello, link);

        LIST_EACH (held, &partial->datagrams)
            visit(context, partial->listener, CONTAINER_OF(held, struct held_run, link));
    }
}
