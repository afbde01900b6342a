#include "unit.h"

#include "base/macros.h"
#include "config/routing/route_index.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUTES = 8
};

/* The names go from the most specific for the first of them to the least. */
static const char *const names[] = {"a.b.test", "*.b.test", "*.test", "other.example"};
static const char *const protocols[] = {"h2", "imap"};
static const char *const starts[] = {"S", "SSH-2", "GET /a", "\x16"};
static const char *const blocks[] = {"127.0.0.0/8", "127.0.0.2", "127.0.1.0/25", "::/0", "unix"};

/* A bit for each value of each selector. */
struct model {
    unsigned values[SELECTOR_COUNT];
    struct cidr_set *clients;
};

static struct cidr_set *make_clients(unsigned values, bool is_long)
{
    struct cidr_set *set = cidr_set_create();
    const char *why;

    for (unsigned i = 0; i < ARRAY_LENGTH(blocks); i++)
        if (values >> i & 1)
            ck_assert_int_eq(cidr_set_add(set, blocks[i], &why), 0);
    for (unsigned i = 0; is_long && i < 300; i++) {
        char text[32];

        snprintf(text, sizeof text, "10.%u.%u.1", i / 256, i % 256);
        cidr_set_add(set, text, &why);
    }
    ck_assert_int_eq(cidr_set_seal(set), 0);
    return set;
}

static void add_texts(struct route_index *index, size_t route, enum selector selector,
                      unsigned values, const char *const *texts)
{
    for (unsigned i = 0; values >> i; i++)
        if (values >> i & 1)
            route_index_add(index, route, selector, texts[i], strlen(texts[i]));
}

static struct model add_random_route(struct route_index *index, size_t route, unsigned *seed)
{
    static const unsigned counts[] = {ARRAY_LENGTH(names), ARRAY_LENGTH(protocols),
                                      ARRAY_LENGTH(blocks), DETECT_COUNT, ARRAY_LENGTH(starts)};
    struct model model = {0};

    for (size_t s = 0; s < ARRAY_LENGTH(counts); s++)
        if (rand_r(seed) % 3 == 0)
            model.values[s] = (unsigned)rand_r(seed) % (1U << counts[s]);
    add_texts(index, route, SELECTOR_NAME, model.values[SELECTOR_NAME], names);
    add_texts(index, route, SELECTOR_ALPN, model.values[SELECTOR_ALPN], protocols);
    add_texts(index, route, SELECTOR_START, model.values[SELECTOR_START], starts);
    for (unsigned i = 0; i < DETECT_COUNT; i++)
        if (model.values[SELECTOR_DETECT] >> i & 1)
            route_index_add(index, route, SELECTOR_DETECT, &(uint8_t){(uint8_t)i}, 1);
    if (model.values[SELECTOR_CLIENT]) {
        model.clients = make_clients(model.values[SELECTOR_CLIENT], rand_r(seed) % 8 == 0);
        route_index_add_clients(index, route, model.clients);
    }
    return model;
}

static enum match match_value(enum selector selector, unsigned value,
                              const struct route_query *query)
{
    if (selector == SELECTOR_DETECT)
        return query->detected[value];
    if (selector == SELECTOR_ALPN && query->awaits_hello)
        return MATCH_MAYBE;
    if (selector == SELECTOR_ALPN)
        return query->alpn_size > 0 && value == 0 ? MATCH_YES : MATCH_NO;
    if (query->size >= strlen(starts[value]))
        return memcmp(query->bytes, starts[value], strlen(starts[value])) ? MATCH_NO : MATCH_YES;
    return query->may_grow && memcmp(query->bytes, starts[value], query->size) == 0 ? MATCH_MAYBE
                                                                                    : MATCH_NO;
}

static enum match match_all_but_names(const struct model *model, const struct route_query *query,
                                      const union ip *client)
{
    static const enum selector selectors[] = {SELECTOR_ALPN, SELECTOR_DETECT, SELECTOR_START};
    enum match all =
        !model->clients || cidr_set_contains(model->clients, client) ? MATCH_YES : MATCH_NO;

    for (size_t s = 0; s < ARRAY_LENGTH(selectors); s++) {
        unsigned values = model->values[selectors[s]];
        enum match any = values ? MATCH_NO : MATCH_YES;

        for (unsigned i = 0; values >> i; i++)
            if (values >> i & 1 && match_value(selectors[s], i, query) > any)
                any = match_value(selectors[s], i, query);
        all = any < all ? any : all;
    }
    return all;
}

/* The rules of the manual, one route at a time. The fourth round is for routes without a name. */
static size_t find_slowly(const struct model *models, const struct route_query *query,
                          const union ip *client)
{
    for (unsigned round = 0; round <= 3; round++) {
        for (size_t route = 0; route < ROUTES; route++) {
            unsigned named = models[route].values[SELECTOR_NAME];
            enum match match = match_all_but_names(&models[route], query, client);

            if (match != MATCH_NO && named && query->awaits_hello)
                return ROUTE_UNSETTLED;
            if (match != MATCH_NO &&
                (round == 3 ? !named : query->server_name && named >> round & 1))
                return match == MATCH_YES ? route : ROUTE_UNSETTLED;
        }
    }
    return ROUTE_NONE;
}

static void ask_at_random(const struct route_index *index, const struct model *models,
                          unsigned *seed)
{
    static const char *const streams[] = {"SSH-2.0", "GET /a HTTP/1.1", "\x16\x03\x01",
                                          "GET x\r\n"};
    static const char *const hosts[] = {"127.0.0.2", "127.0.1.200", "127.0.1.3", "10.0.7.1", "::1"};
    const char *stream = streams[(size_t)rand_r(seed) % ARRAY_LENGTH(streams)];
    union ip client = ip_from_text(hosts[(size_t)rand_r(seed) % ARRAY_LENGTH(hosts)]);
    struct route_query query = {.client = cidr_block_of(&client),
                                .awaits_hello = rand_r(seed) % 4 == 0};

    route_query_set_stream(&query, stream, (size_t)rand_r(seed) % (strlen(stream) + 1),
                           rand_r(seed) % 4);
    if (!query.awaits_hello && rand_r(seed) % 2)
        query.server_name = "A.b.test.";
    if (!query.awaits_hello && rand_r(seed) % 2) {
        query.alpn = (const uint8_t *)"\1x\2h2";
        query.alpn_size = 5;
    }
    ck_assert_uint_eq(route_index_find(index, &query, false), find_slowly(models, &query, &client));
}

START_TEST(index_agrees_with_trying_each_route_in_turn)
{
    unsigned seed = 1;

    for (int table = 0; table < 500; table++) {
        struct route_index *index = route_index_create();
        struct model models[ROUTES];

        for (size_t route = 0; route < ROUTES; route++)
            models[route] = add_random_route(index, route, &seed);
        ck_assert(route_index_seal(index, ROUTES));
        for (int i = 0; i < 20; i++)
            ask_at_random(index, models, &seed);
        route_index_destroy(index);
        for (size_t route = 0; route < ROUTES; route++)
            cidr_set_destroy(models[route].clients);
    }
}
END_TEST

START_TEST(a_verdict_on_the_protocol_is_final)
{
    static const struct {
        const char *stream;
        enum detect protocol; /* DETECT_COUNT for none */
    } cases[] = {
        {"SSH-2.0-x\r\n", DETECT_SSH},
        {"\x16\x03\x01", DETECT_TLS},
        {"GET / HTTP/1.1\r\n", DETECT_HTTP},
        {"PRI * HTTP/2.0\r\n", DETECT_HTTP},
        {"CONNECT a.test:443 HTTP/1.1\r\n", DETECT_HTTP},
        {"GET key\r\n", DETECT_COUNT},
        {"OPTIONS * RTSP/1.0\r\n", DETECT_COUNT},
        {"PING", DETECT_COUNT},
        {"\x16\xfe", DETECT_COUNT},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        for (enum detect protocol = 0; protocol < DETECT_COUNT; protocol++) {
            enum match wanted = protocol == cases[i].protocol ? MATCH_YES : MATCH_NO;
            size_t length = strlen(cases[i].stream);

            for (size_t size = 0; size <= length; size++) {
                enum match match = detect_in_stream(protocol, cases[i].stream, size);
                ck_assert_msg(match == wanted || (match == MATCH_MAYBE && size < length),
                              "%s after %zu bytes", cases[i].stream, size);
            }
        }
    }
}
END_TEST

UNIT_SUITE(route_index, index_agrees_with_trying_each_route_in_turn,
           a_verdict_on_the_protocol_is_final);
