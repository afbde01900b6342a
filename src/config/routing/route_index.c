#include "config/routing/route_index.h"

#include "base/macros.h"
#include "config/routing/name_map.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* A longer list of clients is not copied here. Its route asks the list itself. */
    INDEXED_BLOCKS_MAX = 256,
    RUNS_MAX = 260, /* of one selector: a value of each length, and a few more */
};

/* A route's shape has a bit for each of its selectors. A long list of clients has this instead. */
enum {
    SHAPE_LONG_LIST = 1 << SELECTOR_COUNT,
    SHAPE_COUNT = 2 * SHAPE_LONG_LIST
};

enum kind {
    KIND_VALUE,
    KIND_PARTIAL, /* a value begins so; every route with the selector has the empty one */
    KIND_NAMELESS /* stands in for the name of a route that has none */
};

struct entry {
    const uint8_t *value;
    uint32_t route;
    uint8_t shape;
    uint8_t selector;
    uint8_t kind;
    uint8_t size;
};

struct long_list {
    size_t route;
    const struct cidr_set *set;
};

struct route_index {
    struct entry *entries; /* those of KIND_VALUE own their values */
    size_t count;
    size_t room;
    struct long_list *lists; /* by route */
    size_t list_count;
    unsigned used;               /* a bit for each selector */
    uint8_t shapes[SHAPE_COUNT]; /* that some route has */
    unsigned shape_count;
    bool has_start[UINT8_MAX + 1];      /* of this length */
    bool has_prefix[CIDR_BITS_MAX + 1]; /* a block of clients */
};

/* Entries with one shape and one value, in the order of their routes. */
struct run {
    const struct entry *first;
    const struct entry *end;
    enum match match;
};

struct search {
    const struct route_index *index;
    const struct route_query *query;
    bool only_sure;
    uint8_t shape; /* that is being searched; the runs are from it */
    unsigned counts[SELECTOR_COUNT];
    struct run runs[SELECTOR_COUNT][RUNS_MAX];
};

struct candidate {
    size_t route;
    bool is_sure;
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
        if (index->entries[i].kind == KIND_VALUE)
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
    return true;
}

bool route_index_add(struct route_index *index, size_t route, enum selector selector,
                     const void *value, size_t size)
{
    uint8_t *copy = malloc(size);
    struct entry entry = {copy, (uint32_t)route, 0, (uint8_t)selector, KIND_VALUE, (uint8_t)size};

    if (!copy || !append(index, entry)) {
        free(copy);
        return false;
    }
    memcpy(copy, value, size);
    index->used |= 1U << selector;
    if (selector != SELECTOR_START)
        return true;

    index->has_start[size] = true;
    entry.kind = KIND_PARTIAL;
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
        index->used |= 1U << SELECTOR_CLIENT;
        return true;
    }
    for (size_t i = 0; i < count; i++) {
        struct cidr_block block = cidr_set_block(set, i);

        index->has_prefix[block.bits] = true;
        if (!route_index_add(index, route, SELECTOR_CLIENT, &block, sizeof block))
            return false;
    }
    return true;
}

static int rank_of(const struct entry *entry)
{
    return entry->shape << 24 | entry->selector << 16 | entry->kind << 8 | entry->size;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    int order = rank_of(a) - rank_of(b);

    if (order == 0 && a->value && b->value)
        order = memcmp(a->value, b->value, a->size);
    return order ? order : COMPARE(a->route, b->route);
}

static bool has_selector(unsigned shape, enum selector selector)
{
    return shape >> selector & 1;
}

/* The entries by which a search finds the route while it knows no value for it. */
static bool add_blanks(struct route_index *index, uint32_t route, uint8_t shape)
{
    static const enum selector awaited[] = {SELECTOR_NAME, SELECTOR_ALPN, SELECTOR_START};

    for (size_t i = 0; i < ARRAY_LENGTH(awaited); i++)
        if (has_selector(shape, awaited[i]) &&
            !append(index, (struct entry){.route = route,
                                          .selector = (uint8_t)awaited[i],
                                          .kind = KIND_PARTIAL}))
            return false;
    return has_selector(shape, SELECTOR_NAME) ||
           append(index,
                  (struct entry){.route = route, .selector = SELECTOR_NAME, .kind = KIND_NAMELESS});
}

bool route_index_seal(struct route_index *index, size_t route_count)
{
    uint8_t *shapes = calloc(route_count, 1);
    bool whole = true;

    if (!shapes)
        return false;
    for (size_t i = 0; i < index->count; i++)
        shapes[index->entries[i].route] |= (uint8_t)(1U << index->entries[i].selector);
    for (size_t i = 0; i < index->list_count; i++)
        shapes[index->lists[i].route] |= SHAPE_LONG_LIST;
    for (uint32_t route = 0; route < route_count && whole; route++) {
        whole = add_blanks(index, route, shapes[route]);
        if (!memchr(index->shapes, shapes[route], index->shape_count))
            index->shapes[index->shape_count++] = shapes[route];
    }
    for (size_t i = 0; i < index->count; i++)
        index->entries[i].shape = shapes[index->entries[i].route];
    free(shapes);
    if (whole)
        qsort(index->entries, index->count, sizeof *index->entries, compare_entries);
    return whole;
}

bool route_index_uses(const struct route_index *index, enum selector selector)
{
    return has_selector(index->used, selector);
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
    const struct entry *end = index->entries + index->count;
    struct entry wanted = {value,        0, search->shape, (uint8_t)selector, (uint8_t)kind,
                           (uint8_t)size};

    if (match == MATCH_NO || (match == MATCH_MAYBE && search->only_sure) || size > UINT8_MAX ||
        search->counts[selector] == RUNS_MAX)
        return;
    const struct entry *first = lower_bound(index->entries, end, &wanted);
    wanted.route = UINT32_MAX;
    if (first < end && compare_entries(first, &wanted) < 0)
        search->runs[selector][search->counts[selector]++] =
            (struct run){first, lower_bound(first, end, &wanted), match};
}

static void pick_clients(struct search *search)
{
    const struct cidr_block *client = &search->query->client;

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

static void pick_alpn(struct search *search)
{
    const struct route_query *query = search->query;

    if (query->awaits_hello)
        pick(search, SELECTOR_ALPN, KIND_PARTIAL, NULL, 0, MATCH_MAYBE);
    for (size_t at = 0; at < query->alpn_size; at += 1U + query->alpn[at])
        pick(search, SELECTOR_ALPN, KIND_VALUE, query->alpn + at + 1, query->alpn[at], MATCH_YES);
}

static void pick_all_but_names(struct search *search)
{
    const struct route_query *query = search->query;

    if (has_selector(search->shape, SELECTOR_ALPN))
        pick_alpn(search);
    if (has_selector(search->shape, SELECTOR_CLIENT))
        pick_clients(search);
    if (has_selector(search->shape, SELECTOR_DETECT))
        for (enum detect protocol = 0; protocol < DETECT_COUNT; protocol++)
            pick(search, SELECTOR_DETECT, KIND_VALUE, &(uint8_t){(uint8_t)protocol}, 1,
                 query->detected[protocol]);
    if (has_selector(search->shape, SELECTOR_START))
        pick_starts(search);
    if (has_selector(search->shape, SELECTOR_PROTOCOL))
        pick(search, SELECTOR_PROTOCOL, KIND_VALUE, &(uint8_t){query->udp}, 1, MATCH_YES);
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
static size_t next_in_run(const struct run *run, size_t route)
{
    struct entry wanted = *run->first;

    wanted.route = (uint32_t)route;
    const struct entry *entry =
        run->first->route >= route ? run->first : lower_bound(run->first, run->end, &wanted);

    return entry < run->end ? entry->route : ROUTE_NONE;
}

/* The same for all runs of a selector. `match` says how sure that route is. */
static size_t next_allowed(const struct search *search, enum selector selector, size_t route,
                           enum match *match)
{
    size_t first =
        selector == SELECTOR_NAME || has_selector(search->shape, selector) ? ROUTE_NONE : route;

    *match = MATCH_YES;
    for (unsigned i = 0; i < search->counts[selector]; i++) {
        const struct run *run = &search->runs[selector][i];
        size_t next = next_in_run(run, route);

        if (next < first || (next == first && run->match > *match))
            *match = run->match;
        first = MIN(first, next);
    }
    return first;
}

/* The first route from `route` on that all selectors allow. Each in turn may move the search on. */
static struct candidate intersect(const struct search *search, size_t route)
{
    struct candidate found = {route, true};

    for (unsigned agreed = 0, turn = 0; agreed < SELECTOR_COUNT && found.route != ROUTE_NONE;
         agreed++, turn++) {
        enum match match;
        size_t next = next_allowed(search, turn % SELECTOR_COUNT, found.route, &match);

        if (next > found.route) {
            found = (struct candidate){next, true};
            agreed = 0;
        }
        found.is_sure &= match == MATCH_YES;
    }
    return found;
}

static struct candidate find_in_shape(struct search *search, enum kind kind, const char *name,
                                      size_t size)
{
    for (enum selector selector = 0; selector < SELECTOR_COUNT; selector++)
        search->counts[selector] = 0;
    if (has_selector(search->shape, SELECTOR_NAME) == (kind != KIND_NAMELESS))
        pick(search, SELECTOR_NAME, kind, name, size,
             kind == KIND_PARTIAL ? MATCH_MAYBE : MATCH_YES);
    if (search->counts[SELECTOR_NAME] > 0)
        pick_all_but_names(search);

    struct candidate found = intersect(search, 0);
    while (search->shape & SHAPE_LONG_LIST && found.route != ROUTE_NONE &&
           !is_on_list(search, found.route))
        found = intersect(search, found.route + 1);
    return found;
}

/* The first route with this name that the client fits, ROUTE_NONE or ROUTE_UNSETTLED. */
static size_t find_with_name(struct search *search, enum kind kind, const char *name, size_t size)
{
    struct candidate first = {ROUTE_NONE, true};

    for (unsigned i = 0; i < search->index->shape_count; i++) {
        search->shape = search->index->shapes[i];

        struct candidate found = find_in_shape(search, kind, name, size);
        if (found.route < first.route)
            first = found;
    }
    return first.is_sure ? first.route : ROUTE_UNSETTLED;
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
    if (route_index_uses(index, SELECTOR_NAME) && query->awaits_hello)
        route = find_with_name(&search, KIND_PARTIAL, NULL, 0);
    else if (route_index_uses(index, SELECTOR_NAME) && query->server_name)
        route = find_by_name(&search, query->server_name);
    return route == ROUTE_NONE ? find_with_name(&search, KIND_NAMELESS, NULL, 0) : route;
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
