#include "config/sections/routes.h"

#include "base/macros.h"
#include "base/table.h"
#include "base/text.h"
#include "config/reader/annotation.h"
#include "config/reader/reader.h"
#include "config/reader/value.h"
#include "config/sections/keys.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUTE_WANTED "a route, as in { server_name = \"a.example\"; forward = \"127.0.0.1:80\"; }"
#define FORWARD_NAME "default"

enum {
    DETECT_MS = 1000
};

static const char *const selector_keys[] = {"server_name", "alpn",        "client",
                                            "detect",      "starts_with", "starts_with_hex"};

bool routes_defer(struct reader *reader, const struct key *key, const config_setting_t *setting,
                  void *field)
{
    (void)reader;
    (void)key;
    (void)setting;
    (void)field;
    return true;
}

/* Puts the default in place of each setting that the route has a key for. Says if there is one. */
static bool reset_own_settings(const config_setting_t *group, struct route_keys *keys)
{
    bool has_any = false;

    for (const struct key *key = keys_route_settings; key->name; key++) {
        if (!config_setting_get_member(group, key->name))
            continue;
        memcpy((char *)&keys->settings + key->offset,
               (const char *)&route_settings_defaults + key->offset, key->size);
        keys->route.has_own_upstreams |= key->parts_upstreams;
        has_any = true;
    }
    return has_any;
}

/* The first value of each selector, as written, so that a name outlasts most edits. */
static void describe(const config_setting_t *group, char *name, size_t size)
{
    char joined[BOUND_NAME_BYTES] = "";

    for (size_t i = 0; i < ARRAY_LENGTH(selector_keys); i++) {
        const config_setting_t *setting = config_setting_get_member(group, selector_keys[i]);
        size_t used = strlen(joined);

        if (!setting)
            continue;
        const config_setting_t *first = value_element(setting, 0);
        const char *text = config_setting_get_string(first);
        if (config_setting_is_group(first))
            config_setting_lookup_string(first, "file", &text);
        /* The first bytes may be a password, and the name is shown to all who see the metrics. */
        if (strstr(selector_keys[i], "starts_with") && annotation_of(first)->written)
            text = annotation_of(first)->written;
        snprintf(joined + used, sizeof joined - used, "%s%s", used > 0 ? "+" : "",
                 text ? text : selector_keys[i]);
    }
    text_escape(name, size, joined);
}

static bool read_route(struct reader *reader, const config_setting_t *group,
                       struct route_config *route, struct route_selectors *selectors)
{
    struct endpoint_config *endpoint = reader->draft->endpoint;
    struct route_keys keys = {.selectors.group = group, .settings = endpoint->settings};
    bool has_selector = false;

    if (!config_setting_is_group(group))
        return value_mismatch(reader, group, ROUTE_WANTED);
    struct route_settings *own = NULL;
    if (reset_own_settings(group, &keys) &&
        !(own = errors_allocated(&reader->errors, malloc(sizeof *own))))
        return false;
    bool right = schema_read(reader, keys_route, group, &keys);
    *selectors = keys.selectors;
    *route = keys.route;
    route->settings = own ? memcpy(own, &keys.settings, sizeof *own) : &endpoint->settings;

    for (size_t i = 0; i < ARRAY_LENGTH(selector_keys); i++)
        has_selector |= config_setting_get_member(group, selector_keys[i]) != NULL;
    if (right && !has_selector)
        reader_report(reader, group,
                      "no server_name, alpn, client, detect or starts_with; add one, or give all "
                      "other clients the endpoint's own forward");
    else if (right && route->upstream_count == 0)
        reader_report(reader, group, "no forward; write " ROUTE_WANTED);
    return right && has_selector && route->upstream_count > 0;
}

static bool has_unix_upstream(const struct route_config *route)
{
    for (size_t i = 0; i < route->upstream_count; i++)
        if (route->upstreams[i].address.kind == ADDRESS_UNIX)
            return true;
    return false;
}

/* An exchange is a single datagram, so it has no QUIC hello to be routed by. */
static void choose_protocols(struct endpoint_config *endpoint, struct route_config *route,
                             const struct route_selectors *selectors)
{
    const struct route_settings *settings = route->settings;
    unsigned detects = selectors_detect_mask(selectors);
    bool needs_quic = selectors_need_hello(selectors) || selectors->of[SELECTOR_DETECT].count > 0;

    route->tcp = endpoint->tcp && detects != 1U << DETECT_QUIC;
    route->udp = endpoint->udp && (detects >> DETECT_QUIC & 1) &&
                 !route_settings_tcp_only_key(settings) && !has_unix_upstream(route) &&
                 !(needs_quic && settings->replies.is_set);
    endpoint->reads_quic |= route->udp && needs_quic;
    endpoint->terminates_tls |= settings->tls.count > 0;
    endpoint->sends_tlvs |= route_settings_send_tlvs(settings);
    /* Its check goes over another protocol than that of the others. */
    route->has_own_upstreams |=
        settings->check.interval_ms > 0 && check_config_is_udp(&settings->check, route->udp) !=
                                               check_config_is_udp(&settings->check, endpoint->udp);
}

static bool index_route(struct route_index *index, size_t number, const struct route_config *route,
                        const struct route_selectors *selectors)
{
    bool whole = !route->clients || route_index_add_clients(index, number, route->clients);

    for (enum selector selector = 0; selector < SELECTOR_COUNT; selector++) {
        for (size_t i = 0; i < selectors->of[selector].count && whole; i++) {
            const struct config_bytes *value = &selectors->of[selector].values[i].value;
            whole = route_index_add(index, number, selector, value->bytes, value->size);
        }
    }
    /* A route that serves neither protocol gets a value that no client has. */
    if (whole && !(route->tcp && route->udp))
        whole = route_index_add(index, number, SELECTOR_PROTOCOL,
                                &(uint8_t){route->tcp ? 0 : 2 - route->udp}, 1);
    return whole;
}

static void wait_for_silent_clients(struct endpoint_config *endpoint)
{
    if (endpoint->detect_ms == 0)
        endpoint->detect_ms = endpoint->handshake_ms > 0 && endpoint->handshake_ms <= DETECT_MS
                                  ? (endpoint->handshake_ms + 1) / 2
                                  : DETECT_MS;
}

static bool make_index(struct endpoint_config *endpoint, const struct route_selectors *selectors,
                       size_t count)
{
    struct route_index *index = endpoint->route_index = route_index_create();

    for (size_t i = 0; index && i < count; i++) {
        choose_protocols(endpoint, &endpoint->routes[i], &selectors[i]);
        if (!index_route(index, i, &endpoint->routes[i], &selectors[i]))
            return false;
    }
    if (!index || !route_index_seal(index, count))
        return false;
    /* Routes that go by the hello alone have no use for a client that says nothing. */
    if (route_index_uses(index, SELECTOR_CLIENT) || route_index_uses(index, SELECTOR_DETECT) ||
        route_index_uses(index, SELECTOR_START))
        wait_for_silent_clients(endpoint);
    return true;
}

struct taken_name {
    struct table_entry entry;
    unsigned namesakes; /* the later routes that have had to add a number to it */
};

/*
 * `group` is NULL for `forward`. Routes with one name are numbered among themselves, so that adding
 * or removing another route cannot give one of them the name of the next.
 */
static char *make_name(const struct table *names, const config_setting_t *group)
{
    char base[BOUND_NAME_BYTES - 16] = FORWARD_NAME;
    char name[BOUND_NAME_BYTES];

    if (group)
        describe(group, base, sizeof base);
    struct table_entry *entry = table_find(names, base, strlen(base));
    if (!entry)
        return strdup(base);

    struct taken_name *first = CONTAINER_OF(entry, struct taken_name, entry);
    do
        snprintf(name, sizeof name, "%s#%u", base, 1 + ++first->namesakes);
    while (table_find(names, name, strlen(name)));
    return strdup(name);
}

/* The names that are written go first. Returns false when out of memory. */
static bool name_routes(struct reader *reader, const struct route_selectors *selectors,
                        size_t count)
{
    struct endpoint_config *endpoint = reader->draft->endpoint;
    struct taken_name *entries = calloc(endpoint->route_count, sizeof *entries);
    struct table names = {0};
    bool whole = entries && table_init(&names) == 0;

    for (size_t i = 0; i < count && whole; i++) {
        const char *name = endpoint->routes[i].name;

        if (name && table_find(&names, name, strlen(name)))
            reader_report(reader, config_setting_get_member(selectors[i].group, "name"),
                          "\"%s\" is the name of an earlier route; give each its own", name);
        else if (name)
            whole = table_add(&names, &entries[i].entry, name, strlen(name)) == 0;
    }
    for (size_t i = 0; i < endpoint->route_count && whole; i++) {
        char **name = &endpoint->routes[i].name;

        if (!*name)
            whole = (*name = make_name(&names, i < count ? selectors[i].group : NULL)) &&
                    table_add(&names, &entries[i].entry, *name, strlen(*name)) == 0;
    }
    while (names.entries)
        table_remove(&names, names.entries);
    free(entries);
    return whole;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(struct route_config *const *)left)->name,
                  (*(struct route_config *const *)right)->name);
}

static bool sort_names(struct endpoint_config *endpoint)
{
    endpoint->routes_by_name = calloc(endpoint->route_count, sizeof(struct route_config *));
    if (!endpoint->routes_by_name)
        return false;
    for (size_t i = 0; i < endpoint->route_count; i++)
        endpoint->routes_by_name[i] = &endpoint->routes[i];
    qsort(endpoint->routes_by_name, endpoint->route_count, sizeof(struct route_config *),
          compare_names);
    return true;
}

/* They go ahead of `forward`. Returns false when out of memory. */
static bool insert_routes(struct endpoint_config *endpoint, size_t count)
{
    struct route_config *routes = reallocarray(endpoint->routes, count + 1, sizeof *routes);

    if (!routes)
        return false;
    if (endpoint->has_forward)
        routes[count] = routes[0];
    for (size_t i = 0; i < count; i++)
        routes[i] = (struct route_config){.settings = &endpoint->settings};
    endpoint->routes = routes;
    endpoint->route_count += count;
    return true;
}

static bool read_all(struct reader *reader, const config_setting_t *setting,
                     struct route_selectors *selectors, bool keys_right)
{
    struct endpoint_config *endpoint = reader->draft->endpoint;
    unsigned count = value_length(setting);
    bool right = true;

    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++)
        right &= read_route(reader, value_element(setting, i), &endpoint->routes[i], &selectors[i]);
    if (!right || errors_full(&reader->errors))
        return false;
    if (!name_routes(reader, selectors, count) || !sort_names(endpoint) ||
        !make_index(endpoint, selectors, count))
        return errors_allocated(&reader->errors, NULL);
    if (keys_right)
        validate_routes(reader, selectors, count);
    return true;
}

bool routes_read(struct reader *reader, const config_setting_t *group, bool keys_right)
{
    struct endpoint_config *endpoint = reader->draft->endpoint;
    const config_setting_t *setting = config_setting_get_member(group, "routes");

    endpoint->terminates_tls = endpoint->settings.tls.count > 0;
    endpoint->sends_tlvs = route_settings_send_tlvs(&endpoint->settings);
    if (!setting && endpoint->sends_tlvs && !endpoint->terminates_tls)
        wait_for_silent_clients(endpoint);
    if (endpoint->has_forward) {
        endpoint->routes[0].tcp = endpoint->tcp;
        endpoint->routes[0].udp = endpoint->udp;
    }
    if (!setting)
        return true;

    unsigned count = value_length(setting);
    if (count == 0)
        return value_mismatch(reader, setting, ROUTE_WANTED);
    if (count > BOUND_ROUTES) {
        reader_report(reader, setting, "too many routes; use at most %d, with lists of names",
                      BOUND_ROUTES);
        return false;
    }

    struct route_selectors *selectors = calloc(count, sizeof *selectors);
    bool right = selectors && insert_routes(endpoint, count)
                     ? read_all(reader, setting, selectors, keys_right)
                     : errors_allocated(&reader->errors, NULL) != NULL;
    for (unsigned i = 0; selectors && i < count; i++)
        selectors_clear(&selectors[i]);
    free(selectors);
    return right;
}
