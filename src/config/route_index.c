#include "config/route_index.h"

#include "base/macros.h"
#include "config/name_map.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* A longer list of clients is not copied here. Its route asks the list itself. */
    INDEXED_BLOCKS_MAX = 256,
    RUNS_MAX = 260, /* of one selector: a value of each length, and a few more */
};

enum __attribute__((packed)) kind {
    KIND_ABSENT, /* the route has no such selector */
    KIND_VALUE,
    KIND_PARTIAL, /* a value begins so; every route with the selector has the empty one */
    KIND_LIST,    /* the route has a long list of clients */
};

struct entry {
    const uint8_t *value;
    uint32_t route;
    uint8_t selector;
    enum kind kind;
    uint8_t size;
    bool owns_value;
};

struct long_list {
    size_t route;
    const struct cidr_set *set;
};

struct route_index {
    struct entry *entries;
    size_t count;
    size_t room;
    struct long_list *lists; /* by route */
    size_t list_count;
    size_t route_count;
    unsigned used;                      /* a bit for each selector */
    size_t starts[SELECTOR_COUNT + 1];  /* of each selector's entries */
    bool has_start[UINT8_MAX + 1];      /* of this length */
    bool has_prefix[CIDR_BITS_MAX + 1]; /* a block of clients */
};

/* Entries with one value, in the order of their routes. */
struct run {
    const struct entry *first;
    const struct entry *end;
    enum match match;
};

struct search {
    const struct route_index *index;
    const struct route_query *query;
    bool only_sure;
    unsigned counts[SELECTOR_COUNT];
    struct run runs[SELECTOR_COUNT][RUNS_MAX];
};

struct route_index *route_index_create(void)
{
    return calloc(1, sizeof(struct route_index));
}

void route_index_destroy(struct route_index *index)
{
    if (!index)
        return;
    for (size_t i = 0; i < index->count; i++)
        if (index->entries[i].owns_value)
            free((void *)index->entries[i].value);
    free(index->entries);
    free(index->lists);
    free(index);
}

static bool append(struct route_index *index, struct entry entry)
{
    if (index->count == index->room) {
        struct entry *entries = reallocarray(index->entries, 2 * index->room + 8, sizeof entry);

        if (!entries)
            return false;
        index->entries = entries;
        index->room = 2 * index->room + 8;
    }
    index->entries[index->count++] = entry;
    index->used |= 1U << entry.selector;
    return true;
}

bool route_index_add(struct route_index *index, size_t route, enum selector selector,
                     const void *value, size_t size)
{
    uint8_t *copy = malloc(size);
    struct entry entry = {copy,       (uint32_t)route, (uint8_t)selector,
                          KIND_VALUE, (uint8_t)size,   true};

    if (!copy || !append(index, entry)) {
        free(copy);
        return false;
    }
    memcpy(copy, value, size);
    if (selector != SELECTOR_START)
        return true;

    index->has_start[size] = true;
    entry.kind = KIND_PARTIAL;
    entry.owns_value = false;
    while (--entry.size > 0)
        if (!append(index, entry))
            return false;
    return true;
}

bool route_index_add_clients(struct route_index *index, size_t route, const struct cidr_set *set)
{
    size_t count = cidr_set_count(set);

    if (count > INDEXED_BLOCKS_MAX || count == 0) {
        struct long_list *lists = reallocarray(index->lists, index->list_count + 1, sizeof *lists);

        if (!lists)
            return false;
        index->lists = lists;
        lists[index->list_count++] = (struct long_list){route, set};
        return append(index,
                      (struct entry){NULL, (uint32_t)route, SELECTOR_CLIENT, KIND_LIST, 0, false});
    }
    for (size_t i = 0; i < count; i++) {
        struct cidr_block block = cidr_set_block(set, i);

        index->has_prefix[block.bits] = true;
        if (!route_index_add(index, route, SELECTOR_CLIENT, &block, sizeof block))
            return false;
    }
    return true;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    int order =
        (a->selector << 16 | a->kind << 8 | a->size) - (b->selector << 16 | b->kind << 8 | b->size);

    if (order == 0 && a->size > 0)
        order = memcmp(a->value, b->value, a->size);
    return order ? order : COMPARE(a->route, b->route);
}

bool route_index_seal(struct route_index *index, size_t route_count)
{
    uint8_t *has = calloc(route_count, 1);
    bool whole = has;

    for (size_t i = 0; whole && i < index->count; i++)
        has[index->entries[i].route] |= (uint8_t)(1U << index->entries[i].selector);
    for (uint8_t selector = 0; selector < SELECTOR_COUNT; selector++)
        for (uint32_t route = 0; whole && route < route_count && route_index_uses(index, selector);
             route++)
            whole = append(index, (struct entry){.route = route,
                                                 .selector = selector,
                                                 .kind = has[route] >> selector & 1 ? KIND_PARTIAL
                                                                                    : KIND_ABSENT});
    free(has);
    if (!whole)
        return false;

    qsort(index->entries, index->count, sizeof *index->entries, compare_entries);
    for (size_t i = 0; i < index->count; i++)
        for (unsigned later = index->entries[i].selector + 1U; later <= SELECTOR_COUNT; later++)
            index->starts[later]++;
    index->route_count = route_count;
    return true;
}

bool route_index_uses(const struct route_index *index, enum selector selector)
{
    return index->used >> selector & 1;
}

/* The first entry that is not below `wanted`. */
static const struct entry *lower_bound(const struct entry *first, const struct entry *end,
                                       const struct entry *wanted)
{
    while (first < end) {
        const struct entry *middle = first + (end - first) / 2;

        if (compare_entries(middle, wanted) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static void pick(struct search *search, enum selector selector, enum kind kind, const void *value,
                 size_t size, enum match match)
{
    const struct route_index *index = search->index;
    const struct entry *end = index->entries + index->starts[selector + 1];
    struct entry wanted = {value, 0, (uint8_t)selector, kind, (uint8_t)size, false};

    if (match == MATCH_NO || (match == MATCH_MAYBE && search->only_sure) || size > UINT8_MAX ||
        search->counts[selector] == RUNS_MAX)
        return;
    const struct entry *first = lower_bound(index->entries + index->starts[selector], end, &wanted);
    wanted.route = UINT32_MAX;
    if (first < end && compare_entries(first, &wanted) < 0)
        search->runs[selector][search->counts[selector]++] =
            (struct run){first, lower_bound(first, end, &wanted), match};
}

static void pick_clients(struct search *search)
{
    const struct cidr_block *client = &search->query->client;

    pick(search, SELECTOR_CLIENT, KIND_LIST, NULL, 0, MATCH_YES);
    for (unsigned bits = 0; bits <= client->bits; bits++) {
        if (search->index->has_prefix[bits]) {
            struct cidr_block block = cidr_block_widen(*client, bits);
            pick(search, SELECTOR_CLIENT, KIND_VALUE, &block, sizeof block, MATCH_YES);
        }
    }
}

static void pick_starts(struct search *search)
{
    const struct route_query *query = search->query;

    for (size_t size = 1; size <= MIN(query->size, UINT8_MAX); size++)
        if (search->index->has_start[size])
            pick(search, SELECTOR_START, KIND_VALUE, query->bytes, size, MATCH_YES);
    if (query->may_grow)
        pick(search, SELECTOR_START, KIND_PARTIAL, query->bytes, query->size, MATCH_MAYBE);
}

static void pick_all_but_names(struct search *search)
{
    const struct route_query *query = search->query;

    for (enum selector selector = SELECTOR_NAME + 1; selector < SELECTOR_COUNT; selector++)
        pick(search, selector, KIND_ABSENT, NULL, 0, MATCH_YES);
    if (query->awaits_hello)
        pick(search, SELECTOR_ALPN, KIND_PARTIAL, NULL, 0, MATCH_MAYBE);
    for (size_t at = 0; at < query->alpn_size; at += 1U + query->alpn[at])
        pick(search, SELECTOR_ALPN, KIND_VALUE, query->alpn + at + 1, query->alpn[at], MATCH_YES);
    for (uint8_t protocol = 0; protocol < DETECT_COUNT; protocol++)
        pick(search, SELECTOR_DETECT, KIND_VALUE, &protocol, 1, query->detected[protocol]);
    pick(search, SELECTOR_PROTOCOL, KIND_VALUE, &(uint8_t){query->udp}, 1, MATCH_YES);
    if (route_index_uses(search->index, SELECTOR_CLIENT))
        pick_clients(search);
    if (route_index_uses(search->index, SELECTOR_START))
        pick_starts(search);
}

static int compare_lists(const void *route, const void *list)
{
    return COMPARE(*(const size_t *)route, ((const struct long_list *)list)->route);
}

static bool is_on_list(const struct search *search, size_t route)
{
    const struct route_index *index = search->index;
    const struct long_list *list =
        bsearch(&route, index->lists, index->list_count, sizeof *list, compare_lists);

    return cidr_set_covers(list->set, &search->query->client);
}

/* The first route from `route` on that the run allows, or ROUTE_NONE. */
static size_t next_in_run(const struct search *search, const struct run *run, size_t route)
{
    struct entry wanted = *run->first;

    wanted.route = (uint32_t)route;
    const struct entry *entry =
        run->first->route >= route ? run->first : lower_bound(run->first, run->end, &wanted);
    while (entry < run->end && entry->kind == KIND_LIST && !is_on_list(search, entry->route))
        entry++;
    return entry < run->end ? entry->route : ROUTE_NONE;
}

/* The same for all runs of a selector. `match` says how sure that route is. */
static size_t next_allowed(const struct search *search, enum selector selector, size_t route,
                           enum match *match)
{
    size_t first = route_index_uses(search->index, selector) ? ROUTE_NONE : route;

    *match = MATCH_YES;
    for (unsigned i = 0; i < search->counts[selector]; i++) {
        const struct run *run = &search->runs[selector][i];
        size_t next = next_in_run(search, run, route);

        if (next < first || (next == first && run->match > *match))
            *match = run->match;
        first = MIN(first, next);
    }
    return first;
}

/* The first route with this name that all selectors allow. Each in turn may move the search on. */
static size_t find_with_name(struct search *search, enum kind kind, const char *name, size_t size)
{
    size_t route = 0;
    bool is_sure = true;

    search->counts[SELECTOR_NAME] = 0;
    pick(search, SELECTOR_NAME, kind, name, size, kind == KIND_PARTIAL ? MATCH_MAYBE : MATCH_YES);
    for (unsigned agreed = 0, turn = 0; agreed < SELECTOR_COUNT; agreed++, turn++) {
        enum match match;
        size_t next = next_allowed(search, turn % SELECTOR_COUNT, route, &match);

        if (next >= search->index->route_count)
            return ROUTE_NONE;
        if (next > route) {
            route = next;
            agreed = 0;
            is_sure = true;
        }
        is_sure &= match == MATCH_YES;
    }
    return is_sure ? route : ROUTE_UNSETTLED;
}

/* By the name itself, and then by each of its wildcards, the longest first. */
static size_t find_by_name(struct search *search, const char *server_name)
{
    char key[NAME_MAP_NAME_BYTES];
    size_t length = name_map_key(server_name, key);

    if (length == 0 || key[0] == '.')
        return ROUTE_NONE;
    size_t route = find_with_name(search, KIND_VALUE, key, length);
    for (size_t i = 1; i < length && route == ROUTE_NONE; i++) {
        if (key[i] != '.')
            continue;
        key[i - 1] = '*';
        route = find_with_name(search, KIND_VALUE, key + i - 1, length - i + 1);
    }
    return route;
}

size_t route_index_find(const struct route_index *index, const struct route_query *query,
                        bool only_sure)
{
    struct search search; /* too large to clear */
    size_t route = ROUTE_NONE;

    search.index = index;
    search.query = query;
    search.only_sure = only_sure;
    memset(search.counts, 0, sizeof search.counts);
    pick_all_but_names(&search);

    if (route_index_uses(index, SELECTOR_NAME) && query->awaits_hello)
        route = find_with_name(&search, KIND_PARTIAL, NULL, 0);
    else if (route_index_uses(index, SELECTOR_NAME) && query->server_name)
        route = find_by_name(&search, query->server_name);
    return route == ROUTE_NONE ? find_with_name(&search, KIND_ABSENT, NULL, 0) : route;
}

void route_query_set_stream(struct route_query *query, const void *bytes, size_t size,
                            bool may_grow)
{
    query->bytes = bytes;
    query->size = size;
    query->may_grow = may_grow;
    for (enum detect protocol = 0; protocol < DETECT_COUNT; protocol++) {
        enum match match = detect_in_stream(protocol, bytes, size);

        if (match == MATCH_MAYBE && !may_grow)
            match = protocol == DETECT_SILENT ? MATCH_YES : MATCH_NO;
        query->detected[protocol] = match;
    }
}
