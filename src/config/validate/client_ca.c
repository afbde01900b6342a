#include "config/validate/client_ca.h"

#include "base/macros.h"
#include "config/reader/value.h"
#include "config/tls/revocation.h"

#include <stdlib.h>
#include <strings.h>

enum guard {
    GUARD_NONE,
    GUARD_CLIENT_CA,
    GUARD_CRL
};

/* One way to an upstream. */
struct way {
    const char *upstream;
    const struct route_config *route;
    enum guard guard;
};

/* The certificates of one `tls` all have the same client_ca and crl. */
static enum guard guard_of(const struct tls_config *tls)
{
    const SSL_CTX *context = tls->count > 0 ? tls->certificates[0].context : NULL;

    if (!context || SSL_CTX_get_verify_mode(context) == SSL_VERIFY_NONE)
        return GUARD_NONE;
    return revocation_is_required(context) ? GUARD_CRL : GUARD_CLIENT_CA;
}

/* By upstream, with the best guarded way first. */
static int compare_ways(const void *left, const void *right)
{
    const struct way *a = left;
    const struct way *b = right;
    int order = strcasecmp(a->upstream, b->upstream);

    if (order == 0)
        order = COMPARE(b->guard, a->guard);
    return order ? order : COMPARE(a->route, b->route);
}

/* A client cannot choose its address, and TLVs tell the upstream that a client is not verified. */
static bool leads_past(const struct way *way, const struct way *best)
{
    return way->guard < best->guard && !way->route->clients &&
           !(way->guard == GUARD_NONE && route_settings_send_tlvs(way->route->settings));
}

static void warn(struct reader *reader, const config_setting_t *group, const struct way *way,
                 const struct way *best)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    unsigned number = (unsigned)(way->route - endpoint->routes);
    bool is_forward = number + endpoint->has_forward == endpoint->route_count;

    reader_warn(reader,
                is_forward ? config_setting_get_member(group, "forward")
                           : value_element(config_setting_get_member(group, "routes"), number),
                "the route \"%s\" reaches \"%.200s\" without the %s of the route \"%s\", so a "
                "client can get past that check; give both routes the key, or different upstreams",
                way->route->name, way->upstream, way->guard == GUARD_NONE ? "client_ca" : "crl",
                best->route->name);
}

void validate_client_ca(struct reader *reader, const config_setting_t *group)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    size_t room = 1;
    size_t count = 0;

    if (!endpoint->route_index || !endpoint->terminates_tls)
        return;
    for (size_t r = 0; r < endpoint->route_count; r++)
        room += endpoint->routes[r].upstream_count;

    struct way *ways = errors_allocated(&reader->errors, calloc(room, sizeof *ways));
    if (!ways)
        return;
    for (size_t r = 0; r < endpoint->route_count; r++) {
        const struct route_config *route = &endpoint->routes[r];

        for (size_t i = 0; route->tcp && i < route->upstream_count; i++)
            ways[count++] = (struct way){route->upstreams[i].address.text, route,
                                         guard_of(&route->settings->tls)};
    }
    qsort(ways, count, sizeof *ways, compare_ways);
    for (size_t best = 0, i = 1; i < count; i++) {
        if (strcasecmp(ways[best].upstream, ways[i].upstream) != 0)
            best = i;
        else if (leads_past(&ways[i], &ways[best]))
            warn(reader, group, &ways[i], &ways[best]);
    }
    free(ways);
}
