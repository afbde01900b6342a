#include "config/validate/routes.h"

#include "base/macros.h"

#include <string.h>
#include <sys/param.h>

enum {
    /* A route with more combinations of values than this is taken to be of use. */
    SAMPLES_MAX = 512
};

/*
 * A sample is the least that a client must show for one combination of a route's values. If an
 * earlier route is sure to take the sample, it takes every client of that combination.
 */
struct sampling {
    const struct endpoint_config *endpoint;
    const struct route_selectors *selectors;
    size_t number;
    struct cidr_block
        everyone[CIDR_FAMILY_COUNT]; /* a block for each family that a client can have */
    size_t family_count;
};

unsigned selectors_detect_mask(const struct route_selectors *selectors)
{
    const struct selector_values *list = &selectors->of[SELECTOR_DETECT];
    unsigned mask = list->count > 0 ? 0 : ~0U;

    for (size_t i = 0; i < list->count; i++)
        mask |= 1U << list->values[i].value.bytes[0];
    return mask;
}

static void list_families(struct sampling *sampling)
{
    static const uint8_t families[] = {
        [CIDR_IPV4] = AF_INET, [CIDR_IPV6] = AF_INET6, [CIDR_UNIX] = AF_UNIX};
    const struct endpoint_config *endpoint = sampling->endpoint;

    for (enum cidr_family f = 0; f < CIDR_FAMILY_COUNT; f++) {
        bool is_possible = endpoint->accept_proxy && families[f] != AF_UNIX;

        for (size_t i = 0; i < endpoint->listen_count; i++) {
            const struct address *listen = &endpoint->listen[i];

            is_possible |= listen->kind == ADDRESS_SYSTEMD ||
                           listen->ip.sa.sa_family == families[f] ||
                           listen->kind == (families[f] == AF_UNIX ? ADDRESS_UNIX : ADDRESS_ANY);
        }
        if (is_possible)
            sampling->everyone[sampling->family_count++] = (struct cidr_block){
                .family = (uint8_t)f, .host_bits = (uint8_t)cidr_family_bits(f)};
    }
}

/* `*choice` counts through the combinations. This takes one digit of it. */
static size_t take_digit(size_t *choice, size_t base)
{
    size_t digit = *choice % MAX(base, 1);

    *choice /= MAX(base, 1);
    return digit;
}

static const struct config_bytes *take_value(const struct sampling *sampling,
                                             enum selector selector, size_t *choice)
{
    static const struct config_bytes none;
    const struct selector_values *list = &sampling->selectors->of[selector];
    size_t digit = take_digit(choice, list->count);

    return list->count > 0 ? &list->values[digit].value : &none;
}

static bool can_arrive(const struct sampling *sampling, const struct cidr_block *client)
{
    const struct cidr_set *deny = sampling->endpoint->deny;

    for (size_t i = 0; i < sampling->family_count; i++)
        if (sampling->everyone[i].family == client->family)
            return !deny || !cidr_set_covers(deny, client);
    return false;
}

/* A list file may be empty for now. */
static bool has_possible_client(const struct sampling *sampling, const struct cidr_set *clients)
{
    for (size_t i = 0; i < cidr_set_count(clients); i++) {
        struct cidr_block block = cidr_set_block(clients, i);

        if (can_arrive(sampling, &block))
            return true;
    }
    return cidr_set_count(clients) == 0;
}

/* Returns false if no client can speak that protocol and also be as the query has it so far. */
static bool assume_protocol(struct route_query *query, enum detect protocol)
{
    if (query->detected[protocol] == MATCH_NO)
        return false;
    memset(query->detected, 0, sizeof query->detected);
    query->detected[protocol] = MATCH_YES;
    return true;
}

/*
 * The route that is sure to take a sample, or ROUTE_NONE if no client can be like that. What is
 * left of `*choice` is 0 unless the combinations have run out.
 */
static size_t route_sample(const struct sampling *sampling, const char *name, size_t *choice)
{
    const struct route_config *route = &sampling->endpoint->routes[sampling->number];
    struct route_query query = {.udp = take_digit(choice, 2), .server_name = name};
    const struct config_bytes *alpn = take_value(sampling, SELECTOR_ALPN, choice);
    const struct config_bytes *detect = take_value(sampling, SELECTOR_DETECT, choice);
    const struct config_bytes *start = take_value(sampling, SELECTOR_START, choice);
    size_t client_count = route->clients ? cidr_set_count(route->clients) : sampling->family_count;
    size_t client = take_digit(choice, client_count);
    uint8_t offered[1 + UINT8_MAX] = {(uint8_t)alpn->size};

    if (!(query.udp ? route->udp : route->tcp))
        return ROUTE_NONE;
    /* A list file may be empty for now. */
    if (client_count == 0)
        return sampling->number;
    query.client =
        route->clients ? cidr_set_block(route->clients, client) : sampling->everyone[client];
    if (alpn->bytes) {
        memcpy(offered + 1, alpn->bytes, alpn->size);
        query.alpn = offered;
        query.alpn_size = 1 + alpn->size;
    }
    route_query_set_stream(&query, start->bytes, start->size, true);
    if (query.udp) {
        memset(query.detected, 0, sizeof query.detected);
        query.detected[DETECT_QUIC] = MATCH_MAYBE;
    }
    if ((detect->bytes && !assume_protocol(&query, (enum detect)detect->bytes[0])) ||
        ((selectors_need_hello(sampling->selectors) || route->settings->tls.count > 0) &&
         !assume_protocol(&query, query.udp ? DETECT_QUIC : DETECT_TLS)))
        return ROUTE_NONE;
    return route_index_find(sampling->endpoint->route_index, &query, true);
}

/* The route itself if it gets some client with this name, else one that does, or ROUTE_NONE. */
static size_t find_taker(const struct sampling *sampling, const char *name)
{
    size_t taker = ROUTE_NONE;

    for (size_t sample = 0; sample < SAMPLES_MAX; sample++) {
        size_t choice = sample;
        size_t route = route_sample(sampling, name, &choice);

        if (choice > 0)
            return taker;
        if (route == sampling->number)
            break;
        taker = MIN(taker, route);
    }
    return sampling->number;
}

static bool has_only_names(const struct route_config *route,
                           const struct route_selectors *selectors)
{
    return !route->clients && selectors->of[SELECTOR_ALPN].count == 0 &&
           selectors->of[SELECTOR_DETECT].count == 0 && selectors->of[SELECTOR_START].count == 0;
}

static const char *why_no_client(const struct endpoint_config *endpoint,
                                 const struct route_config *route,
                                 const struct route_selectors *selectors)
{
    if (route->tcp && route->settings->tls.count > 0 && selectors->of[SELECTOR_START].count > 0)
        return "with tls, the first bytes are those of a TLS handshake; for clients that begin "
               "otherwise, write tls = false; in the route";
    if (selectors_detect_mask(selectors) == 1U << DETECT_QUIC && endpoint->udp && !route->udp &&
        !route->settings->replies.is_set)
        return "QUIC needs udp, and the route serves only tcp; turn off its tls, upstream_tls or "
               "version 1 of send_proxy, and forward to no unix socket";
    if (route->tcp || route->udp)
        return "no client can fit all of its selectors; keep those that go together";
    if (!endpoint->udp)
        return "QUIC needs udp; add \"udp\" to the endpoint's protocol";
    if (selectors_detect_mask(selectors) >> DETECT_QUIC & 1 && route->settings->replies.is_set)
        return "with replies no QUIC hello is read; set replies = false in the route";
    return "it can serve only tcp, and so gets no client here; add \"tcp\" to the endpoint's "
           "protocol, or remove what works over tcp only";
}

/* `name` is one of the route's names, or NULL if it has none. Returns whether to look further. */
static bool check_reachable(struct reader *reader, const struct sampling *sampling,
                            const struct route_selectors *all, const struct selector_value *name)
{
    const struct route_config *routes = sampling->endpoint->routes;
    const struct route_config *route = &routes[sampling->number];
    const config_setting_t *group = sampling->selectors->group;
    size_t taker = find_taker(sampling, name ? name->value.bytes : NULL);

    if (taker == sampling->number)
        return true;
    if (taker == ROUTE_NONE) {
        reader_warn(reader, group, "the route \"%s\" can never match: %s", route->name,
                    why_no_client(sampling->endpoint, route, sampling->selectors));
        return false;
    }

    unsigned line = config_setting_source_line(all[taker].group);
    if (name && has_only_names(route, sampling->selectors) &&
        has_only_names(&routes[taker], &all[taker]))
        reader_report(reader, name->setting,
                      "\"%.200s\" is in the route on line %u already; list it once",
                      config_setting_get_string(name->setting), line);
    else
        reader_warn(reader, name ? name->setting : group,
                    "the route \"%s\" can never match%s%s: the route on line %u comes first and "
                    "takes its clients; move it ahead of that one, or remove it",
                    route->name, name ? " " : "", name ? name->value.bytes : "", line);
    return true;
}

/* Returns false if the route would answer a client that does not speak TLS with a handshake. */
static bool check_detect_fits_tls(struct reader *reader, const struct route_config *route,
                                  const struct route_selectors *selectors)
{
    const struct selector_values *list = &selectors->of[SELECTOR_DETECT];

    for (size_t i = 0; i < list->count && route->settings->tls.count > 0; i++) {
        enum detect protocol = (enum detect)list->values[i].value.bytes[0];

        if (protocol != DETECT_TLS && protocol != DETECT_QUIC) {
            reader_report(reader, list->values[i].setting,
                          "\"%s\" clients begin no TLS handshake, so tls cannot serve them; write "
                          "tls = false; in the route",
                          detect_names[protocol]);
            return false;
        }
    }
    return true;
}

void validate_routes(struct reader *reader, const struct route_selectors *selectors, size_t count)
{
    struct sampling sampling = {.endpoint = reader->draft->endpoint};

    list_families(&sampling);
    for (size_t i = 0; i < count && !errors_full(&reader->errors); i++) {
        const struct selector_values *names = &selectors[i].of[SELECTOR_NAME];
        const struct route_config *route = &sampling.endpoint->routes[i];

        sampling.selectors = &selectors[i];
        sampling.number = i;
        if (!check_detect_fits_tls(reader, route, &selectors[i]))
            continue;
        if (route->clients && !has_possible_client(&sampling, route->clients)) {
            reader_warn(reader, selectors[i].group,
                        "the route \"%s\" can never match: the endpoint denies its clients, or "
                        "listens on no address of their family; change client, deny or listen",
                        route->name);
            continue;
        }
        if (names->count == 0)
            check_reachable(reader, &sampling, selectors, NULL);
        for (size_t n = 0; n < names->count; n++)
            if (!check_reachable(reader, &sampling, selectors, &names->values[n]))
                break;
    }
}
