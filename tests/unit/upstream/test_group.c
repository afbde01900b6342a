#include "fixture.h"
#include "support.h"
#include "unit.h"

#include "upstream/registry.h"

#include <openssl/ssl.h>

#define A "192.0.2.1:80"
#define B "192.0.2.2:80"
#define C "192.0.2.3:80"

/* The group of `forward`. Nothing else is left of the configuration. */
static struct upstream_group *group_from(struct endpoint_config *config)
{
    struct group_settings *settings = group_settings_create(config->routes);
    struct registry *registry = registry_create(config, NULL);
    struct upstream_group *group = registry_create_group(registry, config->routes, settings);

    ck_assert_ptr_nonnull(group);
    registry_destroy(registry);
    group_settings_release(settings);
    endpoint_config_release(config);
    return group;
}

static struct upstream_group *empty_group(void)
{
    struct group_settings *settings =
        group_settings_create(&(struct route_config){.settings = &(struct route_settings){}});
    struct upstream_group *group = group_create(settings);

    group_settings_release(settings);
    return group;
}

static void set_members(struct upstream_group *group, struct upstream *const *upstreams)
{
    struct member members[8];
    size_t count = 0;

    for (; upstreams[count]; count++)
        members[count] = (struct member){.upstream = upstreams[count], .weight = 1};
    ck_assert_int_eq(group_set_members(group, members, count), 0);
    ck_assert_uint_eq(group_member_count(group), count);
}

#define SET_MEMBERS(group, ...) set_members(group, (struct upstream *[]){__VA_ARGS__, NULL})

static struct upstream *enter(struct upstream_group *group, struct tried *tried)
{
    union ip client = {.sa.sa_family = AF_INET};
    struct balance_request request = {.settings = group_settings(group), .client = &client};

    return group_choose(group, &request, tried);
}

/* The choice of a session that ends at once. */
static struct upstream *visit(struct upstream_group *group, struct tried *tried)
{
    struct upstream *chosen = enter(group, tried ? tried : &(struct tried){0});

    upstream_leave(chosen);
    return chosen;
}

static struct upstream *a;
static struct upstream *b;
static struct upstream *c;

static struct upstream_group *begin(void)
{
    a = upstream_from_text(A);
    b = upstream_from_text(B);
    c = upstream_from_text(C);
    return empty_group();
}

static void end(struct upstream_group *group)
{
    struct upstream *all[] = {a, b, c};

    group_release(group);
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++) {
        ck_assert_uint_eq(all[i]->sessions, 0);
        ck_assert_uint_eq(all[i]->references, 1);
        upstream_release(all[i]);
    }
}

START_TEST(group_and_its_settings_outlive_the_configuration)
{
    struct upstream_group *group = group_from(endpoint_config_from_keys(
        "forward = \"" A "\"; balance = \"source-hash\"; connect_timeout = \"3s\";"
        "source = \"127.0.0.9\"; send_proxy = \"v2\"; protocol = \"udp\";"
        "check = { interval = \"4s\"; send_hex = \"00ff\"; expect = \"pong\"; };"));
    const struct group_settings *settings = group_settings(group);
    union ip source = ip_from_text("127.0.0.9");

    ck_assert_int_eq(settings->balance, CONFIG_BALANCE_SOURCE_HASH);
    ck_assert_uint_eq(settings->connect_ms, 3000);
    ck_assert(ip_equal(settings->sources.addresses, &source));
    ck_assert(settings->udp && settings->send_proxy == 2);
    ck_assert(!settings->tls && !settings->tls_server_name);
    ck_assert_uint_eq(settings->check.interval_ms, 4000);
    ck_assert(settings->check.probe->steps->send.size == 2 &&
              settings->check.probe->steps->expect.size == 4);
    ck_assert_mem_eq(settings->check.probe->steps->send.bytes, "\0\xff", 2);
    ck_assert_mem_eq(settings->check.probe->steps->expect.bytes, "pong", 4);
    ck_assert(group_awaits_verdict(group, 0));
    group_release(group);
}
END_TEST

START_TEST(settings_keep_the_tls_context_and_the_server_name)
{
    char name[] = "db.example";
    struct route_settings config = {
        .upstream_tls = {.own.context = SSL_CTX_new(TLS_client_method()), .server_name = name}};
    struct group_settings *settings =
        group_settings_create(&(struct route_config){.settings = &config});

    SSL_CTX_set_verify_depth(config.upstream_tls.own.context, 7);
    SSL_CTX_free(config.upstream_tls.own.context);
    name[0] = '\0';
    ck_assert_int_eq(SSL_CTX_get_verify_depth(settings->tls), 7);
    ck_assert_str_eq(settings->tls_server_name, "db.example");
    ck_assert(!settings->check.probe);
    group_settings_release(settings);
}
END_TEST

START_TEST(group_holds_its_settings_until_its_last_release)
{
    struct group_settings *settings =
        group_settings_create(&(struct route_config){.settings = &(struct route_settings){}});
    struct upstream_group *group = group_create(settings);

    group_release(group_hold(group));
    ck_assert_uint_eq(settings->references, 2);
    group_release(group);
    ck_assert_uint_eq(settings->references, 1);
    group_settings_release(settings);
}
END_TEST

START_TEST(member_that_stays_keeps_its_turn)
{
    struct upstream_group *group = begin();
    struct upstream *cycle[] = {a, b, c};

    for (size_t i = 0; i < 6; i++) {
        SET_MEMBERS(group, a, b, c);
        ck_assert_ptr_eq(visit(group, NULL), cycle[i % 3]);
    }
    ck_assert_ptr_eq(visit(group, NULL), a);
    SET_MEMBERS(group, b, a);
    ck_assert_ptr_eq(visit(group, NULL), b);
    end(group);
}
END_TEST

START_TEST(member_that_stays_keeps_its_health)
{
    struct upstream_group *group = begin();

    ck_assert(!group_has_available(group, 0));
    SET_MEMBERS(group, a, b);
    take_down(a, NULL, 0);
    SET_MEMBERS(group, a, c);
    ck_assert(visit(group, NULL) == c && visit(group, NULL) == c);
    ck_assert(group_has_available(group, 0));
    SET_MEMBERS(group, a);
    ck_assert(!group_has_available(group, RETRY_AFTER_MS - 1));
    ck_assert(group_has_available(group, RETRY_AFTER_MS));
    end(group);
}
END_TEST

START_TEST(session_keeps_an_upstream_that_leaves)
{
    struct upstream_group *group = group_from(endpoint_config_from_keys("forward = \"" A "\";"));
    struct upstream *chosen = enter(group, &(struct tried){0});
    struct upstream *next = upstream_from_text(B);

    SET_MEMBERS(group, next);
    ck_assert_ptr_eq(visit(group, NULL), next);
    ck_assert_str_eq(chosen->address.text, A);
    ck_assert(chosen->sessions == 1 && chosen->references == 1);
    upstream_leave(chosen);
    upstream_release(next);
    group_release(group);
}
END_TEST

START_TEST(session_in_mid_attempt_can_try_the_new_members)
{
    struct upstream_group *group = begin();
    struct tried tried = {0};

    SET_MEMBERS(group, a);
    ck_assert_ptr_eq(visit(group, &tried), a);
    take_down(a, NULL, 0);
    ck_assert_ptr_null(visit(group, &tried));
    SET_MEMBERS(group, b, a);
    ck_assert_ptr_eq(visit(group, &tried), b);
    ck_assert_ptr_eq(visit(group, &tried), a);
    ck_assert_ptr_null(visit(group, &tried));
    end(group);
}
END_TEST

static atomic_uint choices;
static atomic_bool replaced;

static void *keep_choosing(void *group)
{
    while (!replaced) {
        struct upstream *chosen = enter(group, &(struct tried){0});
        if (!chosen || chosen->address.port != 80 || chosen->sessions == 0)
            ck_abort_msg("the choice is not a member in use");
        upstream_leave(chosen);
        choices++;
    }
    return NULL;
}

START_TEST(members_can_be_replaced_while_another_thread_chooses)
{
    struct upstream_group *group = begin();

    SET_MEMBERS(group, a);
    pthread_t thread = thread_start(keep_choosing, group);
    for (unsigned i = 0; i < 500 || choices < 500; i++) {
        struct upstream *passing = upstream_from_text(C);
        SET_MEMBERS(group, a, passing, b);
        upstream_release(passing);
        SET_MEMBERS(group, b);
    }
    replaced = true;
    thread_join(thread);
    end(group);
}
END_TEST

START_TEST(routes_that_name_one_address_share_one_upstream)
{
    struct endpoint_config *config = endpoint_config_from_keys(
        "routes = ({ server_name = \"a.example\"; forward = ({ address = \"" A "\"; weight = 3; });"
        "}); forward = ({ address = \"" A "\"; backup = true; }, \"" B "\");");
    struct group_settings *settings = group_settings_create(config->routes);
    struct registry *registry = registry_create(config, NULL);
    struct upstream_group *route = registry_create_group(registry, &config->routes[0], settings);
    struct upstream_group *forward = registry_create_group(registry, &config->routes[1], settings);
    struct member first = registry_get(registry, 0);
    struct tried tried = {0};

    ck_assert_uint_eq(registry_count(registry), 2);
    ck_assert(first.upstream == registry_find(registry, (struct upstream_key){A, ""}) &&
              first.weight == 3 && !first.backup);
    ck_assert_ptr_eq(visit(route, NULL), first.upstream);
    ck_assert_ptr_eq(visit(forward, &tried), registry_find(registry, (struct upstream_key){B, ""}));
    ck_assert_ptr_eq(visit(forward, &tried), first.upstream);
    group_release(route);
    group_release(forward);
    registry_destroy(registry);
    group_settings_release(settings);
    endpoint_config_release(config);
}
END_TEST

static struct registry *registry_from(const char *forward, const struct registry *previous)
{
    struct endpoint_config *config = endpoint_config_from_keys("forward = (%s);", forward);
    struct registry *registry = registry_create(config, previous);

    ck_assert_ptr_nonnull(registry);
    endpoint_config_release(config);
    return registry;
}

START_TEST(registry_takes_upstreams_over_from_the_previous_one)
{
    struct registry *previous = registry_from("\"" A "\", \"" B "\"", NULL);
    struct upstream *leaving = upstream_hold(registry_find(previous, (struct upstream_key){A, ""}));
    struct upstream *staying = registry_find(previous, (struct upstream_key){B, ""});
    struct registry *registry =
        registry_from("\"" C "\", { address = \"" B "\"; weight = 2; }", previous);

    registry_destroy(previous);
    ck_assert_uint_eq(registry_count(registry), 2);
    ck_assert_ptr_null(registry_find(registry, (struct upstream_key){A, ""}));
    ck_assert_str_eq(registry_get(registry, 0).upstream->address.text, C);
    ck_assert_ptr_eq(registry_get(registry, 1).upstream, staying);
    ck_assert_uint_eq(registry_get(registry, 1).weight, 2);
    ck_assert_ptr_eq(registry_get(registry, 2).upstream, leaving);

    /* It has no sessions, so the next one lets go of it. */
    struct registry *next = registry_from("\"" B "\"", registry);
    registry_destroy(registry);
    ck_assert(staying->references == 1 && leaving->references == 1);
    upstream_release(leaving);
    registry_destroy(next);
}
END_TEST

UNIT_SUITE(group, group_and_its_settings_outlive_the_configuration,
           settings_keep_the_tls_context_and_the_server_name,
           group_holds_its_settings_until_its_last_release, member_that_stays_keeps_its_turn,
           member_that_stays_keeps_its_health, session_keeps_an_upstream_that_leaves,
           session_in_mid_attempt_can_try_the_new_members,
           members_can_be_replaced_while_another_thread_chooses,
           routes_that_name_one_address_share_one_upstream,
           registry_takes_upstreams_over_from_the_previous_one);
