#include "offload/offload.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <net/if.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/log.h"
#include "offload/netlink.h"
#include "offload/object.h"
#include "offload/tc.h"

#define DIRECTIONS_BYTES (2 * OFFLOAD_SESSIONS_MAX * sizeof(struct offload_direction))

enum {
    ATTACHMENTS_CACHED = 256,
    ATTACHMENT_TRUSTED_MS = 1000, /* anybody may remove a filter, or its interface */
};

const char *const offload_reason_names[] = {
    [OFFLOAD_NEW] = "new",
    [OFFLOAD_UNCONFIRMED] = "unconfirmed",
    [OFFLOAD_UNAVAILABLE] = "unavailable",
    [OFFLOAD_SETTINGS] = "settings",
    [OFFLOAD_QUIC] = "quic",
    [OFFLOAD_FAMILY] = "family",
    [OFFLOAD_NO_ROUTE] = "no_route",
    [OFFLOAD_NO_NEIGHBOUR] = "no_neighbour",
    [OFFLOAD_INTERFACE] = "interface",
    [OFFLOAD_FULL] = "full",
    [OFFLOAD_UPSTREAM_DOWN] = "upstream_down",
};

struct attachment {
    uint32_t interface;
    int error;
    uint64_t trusted_until_ms;
};

struct offload {
    struct bpf_object *object;
    int filter; /* these two belong to the object */
    int rules;
    struct offload_direction *directions;
    uint32_t handle;
    int claim;

    pthread_mutex_t lock; /* for the rest */
    int netlink;
    struct attachment attachments[ATTACHMENTS_CACHED];
    /* A queue, so that a packet that is still under way does not count for the next session. */
    uint32_t free_places[OFFLOAD_SESSIONS_MAX];
    uint32_t taken;
    uint32_t given;
};

static int program_fd(const struct offload *offload, const char *name)
{
    return bpf_program__fd(bpf_object__find_program_by_name(offload->object, name));
}

static int map_fd(const struct offload *offload, const char *name)
{
    return bpf_object__find_map_fd_by_name(offload->object, name);
}

/* Returns 0 or a negative errno. */
static int load(struct offload *offload)
{
    libbpf_set_print(NULL);
    offload->object = bpf_object__open_mem(offload_object, offload_object_size, NULL);
    int error = offload->object ? bpf_object__load(offload->object) : -errno;
    if (error)
        return error;

    void *directions = mmap(NULL, DIRECTIONS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                            map_fd(offload, "directions"), 0);
    if (directions == MAP_FAILED)
        return -errno;
    offload->directions = directions;
    offload->rules = map_fd(offload, "rules");
    offload->filter = program_fd(offload, "arknetd_offload");
    return bpf_map_update_elem(map_fd(offload, "while_alive"), &(int){0},
                               &(int){program_fd(offload, "arknetd_forward")}, BPF_ANY);
}

static int set_up(struct offload *offload)
{
    pthread_mutex_init(&offload->lock, NULL);
    offload->netlink = -1;
    offload->claim = -1;
    while (offload->given < OFFLOAD_SESSIONS_MAX) {
        offload->free_places[offload->given] = offload->given;
        offload->given++;
    }

    int error = load(offload);
    if (error)
        return error;
    if (getrandom(&offload->handle, sizeof offload->handle, 0) < 0)
        return -errno;
    offload->handle |= 1; /* 0 would let the kernel choose */
    offload->claim = tc_claim_handle(offload->handle);
    if (offload->claim < 0)
        return offload->claim;
    offload->netlink = netlink_open();
    return offload->netlink < 0 ? offload->netlink : 0;
}

static bool is_shortage(int error)
{
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS;
}

static const char *remedy_for(int error)
{
    if (error == -EPERM || error == -EAFNOSUPPORT)
        return "it needs CAP_BPF, CAP_NET_ADMIN, the bpf call and netlink, which the drop-in "
               "offload.conf grants";
    if (is_shortage(error))
        return "a reload tries again";
    return "it needs Linux 6.1 or later, with eBPF";
}

void offload_remove_leftovers(void)
{
    int netlink = netlink_open();

    if (netlink < 0)
        return;
    libbpf_set_print(NULL);
    tc_remove_unclaimed(netlink);
    close(netlink);
}

struct offload *offload_create(bool *is_impossible)
{
    struct offload *offload = calloc(1, sizeof *offload);
    int error = offload ? set_up(offload) : -ENOMEM;

    if (!error)
        return offload;
    log_line(LOG_LEVEL_WARNING, "offload is unavailable, so UDP is forwarded in user space: %s; %s",
             strerror(-error), remedy_for(error));
    *is_impossible = !is_shortage(error);
    offload_destroy(offload);
    return NULL;
}

void offload_destroy(struct offload *offload)
{
    if (!offload)
        return;
    if (offload->directions)
        munmap(offload->directions, DIRECTIONS_BYTES);
    bpf_object__close(offload->object);
    if (offload->claim >= 0)
        close(offload->claim);
    if (offload->netlink >= 0) {
        tc_remove_unclaimed(offload->netlink);
        close(offload->netlink);
    }
    pthread_mutex_destroy(&offload->lock);
    free(offload);
}

static bool attach(struct offload *offload, uint32_t interface, uint64_t now_ms)
{
    struct attachment *cached = &offload->attachments[interface % ATTACHMENTS_CACHED];
    bool is_known = cached->interface == interface;
    char name[IF_NAMESIZE];

    if (is_known && now_ms < cached->trusted_until_ms)
        return !cached->error;
    int error = tc_attach(interface, offload->handle, offload->filter);
    if (error && !(is_known && cached->error == error) && if_indextoname(interface, name))
        LOG_LIMITED(LOG_LEVEL_WARNING,
                    "cannot offload on %s, so its UDP is forwarded in user space: %s; it needs a "
                    "clsact qdisc, and a filter of kind bpf at priority 65520",
                    name, strerror(-error));
    *cached = (struct attachment){interface, error, now_ms + ATTACHMENT_TRUSTED_MS};
    return !error;
}

enum offload_state offload_find_hops(struct offload *offload, const struct offload_side sides[2],
                                     uint64_t now_ms, struct offload_hop hops[2])
{
    enum offload_state state = OFFLOAD_ACTIVE;

    if (sides[0].peer.sa.sa_family != sides[1].peer.sa.sa_family)
        return OFFLOAD_FAMILY;
    pthread_mutex_lock(&offload->lock);
    for (unsigned side = 0; side < 2 && state == OFFLOAD_ACTIVE; side++)
        state = route_find_hop(offload->netlink, &sides[side], &hops[side]);
    for (unsigned side = 0; side < 2 && state == OFFLOAD_ACTIVE; side++)
        state = attach(offload, hops[side].interface, now_ms) ? state : OFFLOAD_INTERFACE;
    pthread_mutex_unlock(&offload->lock);
    return state;
}

static struct offload_tuple make_tuple(const union ip *source, const union ip *destination)
{
    struct offload_tuple tuple = {.ports = {htons(ip_port(source)), htons(ip_port(destination))}};

    route_copy_address(tuple.source, source);
    route_copy_address(tuple.destination, destination);
    return tuple;
}

/* What to add to a one's complement sum when `before` is replaced by `after`. */
static uint32_t checksum_change(const void *before, const void *after, size_t size)
{
    uint32_t sum = 0;

    for (size_t at = 0; at < size; at += sizeof(uint16_t)) {
        uint16_t gone, come;

        memcpy(&gone, (const char *)before + at, sizeof gone);
        memcpy(&come, (const char *)after + at, sizeof come);
        sum += (uint32_t)(UINT16_MAX - gone) + come;
    }
    return sum;
}

static struct offload_rule make_rule(const struct offload_tuple *arriving,
                                     const struct offload_side *to, const struct offload_hop *hop)
{
    struct offload_tuple leaving = make_tuple(&to->local, &to->peer);

    return (struct offload_rule){
        .tuple = leaving,
        .hop = *hop,
        .address_change =
            checksum_change(arriving, &leaving, offsetof(struct offload_tuple, ports)),
        .port_change = checksum_change(arriving->ports, leaving.ports, sizeof leaving.ports),
    };
}

/* Returns NULL when none is free. */
static struct offload_direction *take_place(struct offload *offload)
{
    struct offload_direction *place = NULL;

    pthread_mutex_lock(&offload->lock);
    if (offload->taken != offload->given)
        place =
            &offload->directions[2 * offload->free_places[offload->taken++ % OFFLOAD_SESSIONS_MAX]];
    pthread_mutex_unlock(&offload->lock);
    return place;
}

static void give_place(struct offload *offload, struct offload_entry *entry)
{
    pthread_mutex_lock(&offload->lock);
    offload->free_places[offload->given++ % OFFLOAD_SESSIONS_MAX] =
        (uint32_t)(entry->directions - offload->directions) / 2;
    pthread_mutex_unlock(&offload->lock);
    entry->directions = NULL;
}

bool offload_add(struct offload *offload, struct offload_entry *entry,
                 const struct offload_side sides[2], const struct offload_hop hops[2])
{
    entry->directions = take_place(offload);
    if (!entry->directions)
        return false;
    for (unsigned side = 0; side < 2; side++) {
        struct offload_key *key = &entry->keys[side];

        /* A datagram must come in where its answer goes out, so no other network can fake one. */
        *key =
            (struct offload_key){make_tuple(&sides[side].peer, &sides[side].local),
                                 hops[side].interface, sides[side].peer.sa.sa_family == AF_INET6};
        entry->hops[side] = hops[side];
        entry->directions[side] = (struct offload_direction){.released = UINT64_MAX};

        struct offload_rule rule = make_rule(&key->tuple, &sides[!side], &hops[!side]);
        rule.tos_mask = entry->keep_tos ? UINT8_MAX : 0;
        rule.leaves_quic = entry->leaves_quic && side == 0;
        rule.state = (uint32_t)(&entry->directions[side] - offload->directions);
        if (bpf_map_update_elem(offload->rules, key, &rule, BPF_NOEXIST) == 0)
            continue;
        if (side > 0)
            bpf_map_delete_elem(offload->rules, &entry->keys[0]);
        give_place(offload, entry);
        return false;
    }
    return true;
}

void offload_remove(struct offload *offload, struct offload_entry *entry,
                    struct offload_direction last[2])
{
    for (unsigned side = 0; side < 2; side++)
        bpf_map_delete_elem(offload->rules, &entry->keys[side]);
    for (unsigned side = 0; side < 2; side++)
        last[side] = offload_read(entry, side);
    give_place(offload, entry);
}

struct offload_direction offload_read(const struct offload_entry *entry, unsigned side)
{
    const struct offload_direction *direction = &entry->directions[side];

    return (struct offload_direction){
        .datagrams = __atomic_load_n(&direction->datagrams, __ATOMIC_RELAXED),
        .bytes = __atomic_load_n(&direction->bytes, __ATOMIC_RELAXED),
        .passed = __atomic_load_n(&direction->passed, __ATOMIC_RELAXED),
        .released = direction->released,
    };
}

void offload_release(struct offload_entry *entry, unsigned side, uint64_t passed)
{
    __atomic_store_n(&entry->directions[side].released, passed, __ATOMIC_RELAXED);
}
