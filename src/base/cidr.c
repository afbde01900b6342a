/*
 * Each family's blocks are merged into sorted ranges. A node of the index divides the span of a run
 * of ranges into about as many equal slots, and a slot that is still crowded gets a node of its
 * own. So a look-up takes one step for each scale at which the blocks cluster, whatever their
 * number.
 */
#include "base/cidr.h"

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLOT_RANGES_MAX = 4,
    LARGE_SET_RANGES = 65536
};

/* An address as a number. */
struct key {
    uint64_t high;
    uint64_t low;
};

struct range {
    struct key first;
    struct key last;
};

struct slot {
    uint32_t range; /* the first that starts in this slot or after it */
    uint32_t node;  /* 0 unless the slot is crowded */
};

struct node {
    struct key lowest; /* the starts of its first and last range */
    struct key highest;
    uint32_t begin;
    uint32_t end;
    unsigned shift;
    size_t first_slot;
};

struct family {
    struct range *ranges;
    uint32_t range_count;
    struct node *nodes; /* the root first; none without ranges */
    uint32_t node_count;
    struct slot *slots; /* of all nodes, so that freeing them is one call */
    size_t slot_count;
    size_t slot_room;
};

struct cidr_set {
    atomic_uint references;
    struct family v4;
    struct family v6;
    bool has_unix;
    struct cidr_set **parts;
    uint32_t part_count;
};

static bool is_below(struct key a, struct key b)
{
    return a.high != b.high ? a.high < b.high : a.low < b.low;
}

static struct key subtract(struct key a, struct key b)
{
    return (struct key){a.high - b.high - (a.low < b.low), a.low - b.low};
}

static unsigned bit_length(struct key key)
{
    if (key.high)
        return 128 - (unsigned)__builtin_clzll(key.high);
    return key.low ? 64 - (unsigned)__builtin_clzll(key.low) : 0;
}

static uint64_t ones(unsigned count)
{
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static struct key key_of(const union ip *ip)
{
    uint64_t words[2];

    if (ip->sa.sa_family == AF_INET)
        return (struct key){0, ntohl(ip->v4.sin_addr.s_addr)};
    memcpy(words, &ip->v6.sin6_addr, sizeof words);
    return (struct key){be64toh(words[0]), be64toh(words[1])};
}

/* Makes room for one more in an array whose capacity is a power of two. NULL when out of memory. */
static void *grow(void *array, uint32_t count, size_t size)
{
    if (count & (count - 1))
        return array;
    return reallocarray(array, count ? 2 * (size_t)count : 1, size);
}

struct cidr_set *cidr_set_create(void)
{
    struct cidr_set *set = calloc(1, sizeof *set);

    return set ? cidr_set_hold(set) : NULL;
}

struct cidr_set *cidr_set_hold(struct cidr_set *set)
{
    atomic_fetch_add(&set->references, 1);
    return set;
}

static void clear_family(struct family *family)
{
    free(family->slots);
    free(family->nodes);
    free(family->ranges);
}

static void free_own(struct cidr_set *set)
{

    clear_family(&set->v4);
    clear_family(&set->v6);
    free(set->parts);
    free(set);
}

static void *free_and_trim(void *set)
{
    free_own(set);
    malloc_trim(0);
    return NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): a part has no parts.
void cidr_set_destroy(struct cidr_set *set)
{
    pthread_t thread;

    if (!set || atomic_fetch_sub(&set->references, 1) > 1)
        return;
    for (uint32_t i = 0; i < set->part_count; i++)
        cidr_set_destroy(set->parts[i]);
    /* The last holder may be a session, and giving back a million blocks takes milliseconds. */
    if (set->v4.range_count + set->v6.range_count >= LARGE_SET_RANGES &&
        pthread_create(&thread, NULL, free_and_trim, set) == 0)
        pthread_detach(thread);
    else
        free_own(set);
}

static struct range range_of(const struct cidr_block *block)
{
    unsigned bits = block->host_bits;
    uint64_t words[2];

    memcpy(words, block->address, sizeof words);
    struct key first = {be64toh(words[0]), be64toh(words[1])};
    return (struct range){first,
                          {first.high | (bits > 64 ? ones(bits - 64) : 0), first.low | ones(bits)}};
}

int cidr_set_add(struct cidr_set *set, const char *text, const char **why)
{
    struct cidr_block block;

    *why = cidr_block_parse(text, &block);
    if (*why)
        return -EINVAL;
    if (block.family == CIDR_UNIX) {
        set->has_unix = true;
        return 0;
    }

    struct family *family = block.family == CIDR_IPV4 ? &set->v4 : &set->v6;
    struct range *ranges = grow(family->ranges, family->range_count, sizeof *ranges);
    if (!ranges)
        return -ENOMEM;
    family->ranges = ranges;
    ranges[family->range_count++] = range_of(&block);
    return 0;
}

int cidr_set_add_part(struct cidr_set *set, struct cidr_set *part)
{
    struct cidr_set **parts = grow(set->parts, set->part_count, sizeof(struct cidr_set *));

    if (!parts)
        return -ENOMEM;
    set->parts = parts;
    parts[set->part_count++] = cidr_set_hold(part);
    return 0;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = left;
    const struct range *b = right;

    return is_below(b->first, a->first) - is_below(a->first, b->first);
}

static void merge_ranges(struct family *family)
{
    struct range *kept = family->ranges;

    qsort(family->ranges, family->range_count, sizeof *kept, compare_ranges);
    for (uint32_t i = 1; i < family->range_count; i++) {
        const struct range *range = &family->ranges[i];

        if (is_below(kept->last, range->first))
            *++kept = *range;
        else if (is_below(kept->last, range->last))
            kept->last = range->last;
    }
    family->range_count = (uint32_t)(kept - family->ranges) + 1;
}

/* `key` is within the node's span. */
static size_t slot_of(const struct node *node, struct key key)
{
    struct key offset = subtract(key, node->lowest);

    if (node->shift >= 64)
        return (size_t)(offset.high >> (node->shift - 64));
    return (size_t)(offset.high << 1 << (63 - node->shift) | offset.low >> node->shift);
}

static int add_node(struct family *family, uint32_t begin, uint32_t end)
{
    struct node *nodes = grow(family->nodes, family->node_count, sizeof *nodes);
    struct node node = {.lowest = family->ranges[begin].first,
                        .highest = family->ranges[end - 1].first,
                        .begin = begin,
                        .end = end};

    if (!nodes)
        return -ENOMEM;
    family->nodes = nodes;

    unsigned span_bits = bit_length(subtract(node.highest, node.lowest));
    unsigned slot_bits = bit_length((struct key){0, end - begin});
    node.shift = span_bits > slot_bits ? span_bits - slot_bits : 0;
    node.first_slot = family->slot_count;
    family->slot_count += slot_of(&node, node.highest) + 1;
    if (family->slot_count > family->slot_room) {
        size_t room = family->slot_count + family->slot_room;
        struct slot *slots = reallocarray(family->slots, room, sizeof *slots);

        if (!slots)
            return -ENOMEM;
        family->slots = slots;
        family->slot_room = room;
    }
    nodes[family->node_count++] = node;
    return 0;
}

/* Takes a copy, because adding a node can move the others. */
static int fill_slots(struct family *family, struct node node)
{
    for (uint32_t slot = 0, end = node.begin; end < node.end; slot++) {
        uint32_t begin = end;

        while (end < node.end && slot_of(&node, family->ranges[end].first) == slot)
            end++;
        bool is_crowded = end - begin > SLOT_RANGES_MAX;
        family->slots[node.first_slot + slot] =
            (struct slot){begin, is_crowded ? family->node_count : 0};
        if (is_crowded && add_node(family, begin, end) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int seal_family(struct family *family)
{
    if (family->range_count == 0)
        return 0;
    merge_ranges(family);

    int error = add_node(family, 0, family->range_count);
    for (uint32_t i = 0; !error && i < family->node_count; i++)
        error = fill_slots(family, family->nodes[i]);
    return error;
}

int cidr_set_seal(struct cidr_set *set)
{
    int error = seal_family(&set->v4);

    return error ? error : seal_family(&set->v6);
}

/* How many ranges start at `key` or below it. */
static uint32_t count_started(const struct family *family, struct key key)
{
    for (const struct node *node = family->nodes;;) {
        if (is_below(key, node->lowest))
            return node->begin;
        if (!is_below(key, node->highest))
            return node->end;

        struct slot slot = family->slots[node->first_slot + slot_of(node, key)];
        if (slot.node == 0) {
            while (!is_below(key, family->ranges[slot.range].first))
                slot.range++;
            return slot.range;
        }
        node = &family->nodes[slot.node];
    }
}

static bool own_contain(const struct cidr_set *set, const union ip *ip)
{
    if (ip->sa.sa_family != AF_INET && ip->sa.sa_family != AF_INET6)
        return ip->sa.sa_family == AF_UNIX && set->has_unix;

    const struct family *family = ip->sa.sa_family == AF_INET ? &set->v4 : &set->v6;
    struct key key = key_of(ip);
    uint32_t count = family->nodes ? count_started(family, key) : 0;
    return count > 0 && !is_below(family->ranges[count - 1].last, key);
}

bool cidr_set_contains(const struct cidr_set *set, const union ip *ip)
{
    for (uint32_t i = 0; i < set->part_count; i++)
        if (own_contain(set->parts[i], ip))
            return true;
    return own_contain(set, ip);
}

static size_t own_count(const struct cidr_set *set)
{
    return (size_t)set->v4.range_count + set->v6.range_count + set->has_unix;
}

size_t cidr_set_count(const struct cidr_set *set)
{
    size_t count = own_count(set);

    for (uint32_t i = 0; i < set->part_count; i++)
        count += own_count(set->parts[i]);
    return count;
}

/* Merging only drops the blocks that lie within others, so each range is still a block. */
static struct cidr_block own_block(const struct cidr_set *set, size_t index)
{
    bool is_v4 = index < set->v4.range_count;

    if (index == (size_t)set->v4.range_count + set->v6.range_count)
        return (struct cidr_block){.family = CIDR_UNIX};
    struct range range =
        is_v4 ? set->v4.ranges[index] : set->v6.ranges[index - set->v4.range_count];
    uint64_t words[] = {htobe64(range.first.high), htobe64(range.first.low)};
    struct cidr_block block = {.family = is_v4 ? CIDR_IPV4 : CIDR_IPV6,
                               .host_bits = (uint8_t)bit_length(subtract(range.last, range.first))};

    memcpy(block.address, words, sizeof words);
    return block;
}

struct cidr_block cidr_set_block(const struct cidr_set *set, size_t index)
{
    for (uint32_t i = 0; i < set->part_count; index -= own_count(set->parts[i++]))
        if (index < own_count(set->parts[i]))
            return own_block(set->parts[i], index);
    return own_block(set, index);
}

static bool own_cover(const struct cidr_set *set, const struct cidr_block *block)
{
    if (block->family == CIDR_UNIX)
        return set->has_unix;

    const struct family *family = block->family == CIDR_IPV4 ? &set->v4 : &set->v6;
    struct range wanted = range_of(block);
    uint32_t count = family->nodes ? count_started(family, wanted.first) : 0;

    return count > 0 && !is_below(family->ranges[count - 1].last, wanted.last);
}

bool cidr_set_covers(const struct cidr_set *set, const struct cidr_block *block)
{
    for (uint32_t i = 0; i < set->part_count; i++)
        if (own_cover(set->parts[i], block))
            return true;
    return own_cover(set, block);
}
