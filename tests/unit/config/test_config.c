#include "unit.h"

#include "config/config.h"
#include "config/load/load.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ECHO "endpoints = ({ listen = \"127.0.0.1:7\"; echo = true; });"

static struct config *parse(const char *text)
{
    struct config *config = NULL;
    char *errors = NULL;
    int error = config_parse("/a.conf", text, strlen(text), &config, &errors);

    ck_assert_msg(error == 0, "%s: %s", text, errors ? errors : "out of memory");
    return config;
}

START_TEST(defaults_are_filled_in)
{
    struct config *config = parse(ECHO);
    const struct endpoint_config *endpoint = config->endpoints[0];

    ck_assert_str_eq(config_model_names[config->io.model], "pool");
    ck_assert_uint_ge(config->io.lanes, 2);
    ck_assert_uint_eq(config->io.threads, config->io.lanes);
    ck_assert_uint_ge(config->io.workers, 1);
    ck_assert_uint_eq(config->drain_ms, 10000);
    ck_assert_int_eq(config->log_level, LOG_LEVEL_INFO);
    ck_assert(!config->log_sessions);
    ck_assert_str_eq(endpoint->name, "127.0.0.1:7");
    ck_assert(endpoint->tcp && !endpoint->udp && endpoint->echo && !endpoint->reuseport);
    ck_assert_uint_eq(endpoint->tcp_idle_ms, 3600000);
    ck_assert_uint_eq(endpoint->udp_idle_ms, 60000);
    ck_assert_uint_eq(endpoint->half_close_ms, 120000);
    ck_assert_uint_eq(endpoint->settings.connect_ms, 5000);
    ck_assert_uint_eq(endpoint->handshake_ms, 10000);
    ck_assert_uint_eq(endpoint->settings.sources.count, 0);
    ck_assert_uint_eq(endpoint->max_sessions, 0);
    ck_assert(endpoint->route_count == 0 && endpoint->settings.check.interval_ms == 0);
    ck_assert_int_eq(endpoint->settings.balance, CONFIG_BALANCE_ROUND_ROBIN);
    ck_assert(!endpoint->allow && !endpoint->deny && !endpoint->accept_proxy);
    ck_assert(endpoint->settings.send_proxy == 0 && config->nameserver_count == 0);
    config_free(config);
}
END_TEST

START_TEST(every_key_reaches_its_field)
{
    struct config *config =
        parse("io = { model = \"Shared\"; lanes = 7; threads = 3; workers = 0x10; };"
              "drain_timeout = 1; log = { level = \"DEBUG\"; sessions = TRUE; };"
              "endpoints = [{ name = \"a#b//c\\\"\"; listen = [\"*:10-12\", \"[::1]:20-22\",];"
              "  protocol = (\"UDP\", \"tcp\"); forward = [{ address = \"127.0.0.1:30-32\" }];"
              "  idle_timeout = 2; half_close_timeout = 3; connect_timeout = 4;"
              "  handshake_timeout = 5; reuseport = true; source = \"127.0.0.2\";"
              "  max_sessions = 6L; }];");
    const struct endpoint_config *endpoint = config->endpoints[0];
    const struct address *upstream = &endpoint->routes[0].upstreams[0].address;
    struct ip_text source = ip_format(endpoint->settings.sources.addresses);

    ck_assert_int_eq(config->io.model, CONFIG_MODEL_SHARED);
    ck_assert(config->io.lanes == 7 && config->io.threads == 3 && config->io.workers == 16);
    ck_assert(config->drain_ms == 1000 && config->log_sessions);
    ck_assert_int_eq(config->log_level, LOG_LEVEL_DEBUG);
    ck_assert_str_eq(endpoint->name, "a#b//c\"");
    ck_assert_uint_eq(endpoint->listen_count, 2);
    ck_assert(endpoint->listen[0].kind == ADDRESS_ANY && endpoint->listen[1].port == 20);
    ck_assert(endpoint->tcp && endpoint->udp && !endpoint->echo && endpoint->reuseport);
    ck_assert(upstream->port == 30 && upstream->port_count == 3);
    ck_assert(endpoint->tcp_idle_ms == 2000 && endpoint->udp_idle_ms == 2000);
    ck_assert(endpoint->half_close_ms == 3000 && endpoint->settings.connect_ms == 4000);
    ck_assert(endpoint->handshake_ms == 5000 && endpoint->max_sessions == 6);
    ck_assert_str_eq(source.text, "127.0.0.2:0");
    config_free(config);
}
END_TEST

START_TEST(upstream_keys_reach_their_fields)
{
    struct config *config =
        parse("nameservers = [\"127.0.0.1\", \"::1\", \"[::1]:5353\"];"
              "endpoints = { listen = \"*:7\"; balance = \"Source-Hash\"; send_proxy = \"V1\";"
              "  forward = (\"db.test:1\", { address = \"unix:b\"; weight = 7; backup = true; });"
              "  check = { interval = 4; timeout = 1; rise = 5; fall = 6;"
              "            send_hex = \"00fF 0x0a:41\"; expect = \"+OK\\r\\n\"; }; };");
    const struct endpoint_config *endpoint = config->endpoints[0];
    const struct upstream_config *upstreams = endpoint->routes[0].upstreams;
    const struct check_config *check = &endpoint->settings.check;

    ck_assert_uint_eq(config->nameserver_count, 3);
    ck_assert(ip_port(&config->nameservers[0]) == 53 && ip_port(&config->nameservers[1]) == 53);
    ck_assert(ip_port(&config->nameservers[2]) == 5353 && ip_is_loopback(&config->nameservers[2]));
    ck_assert(endpoint->settings.balance == CONFIG_BALANCE_SOURCE_HASH &&
              endpoint->settings.send_proxy == 1);
    ck_assert(endpoint->route_count == 1 && endpoint->routes[0].upstream_count == 2);
    ck_assert_str_eq(upstreams[0].address.name, "db.test");
    ck_assert(upstreams[0].weight == 1 && !upstreams[0].backup);
    ck_assert_str_eq(upstreams[1].address.name, "/b");
    ck_assert(upstreams[1].weight == 7 && upstreams[1].backup);
    ck_assert(check->interval_ms == 4000 && check->timeout_ms == 1000);
    ck_assert(check->rise == 5 && check->fall == 6);
    ck_assert(check->probe->steps->send.size == 4 && check->probe->steps->expect.size == 5);
    ck_assert_mem_eq(check->probe->steps->send.bytes, "\0\xff\nA", 4);
    ck_assert_mem_eq(check->probe->steps->expect.bytes, "+OK\r\n", 5);
    config_free(config);
}
END_TEST

START_TEST(a_check_has_defaults)
{
    struct config *config = parse(
        "endpoints = ({ listen = \"*:7\"; forward = \"a:1\"; check = {}; },"
        "  { listen = \"*:8\"; forward = \"a:1\"; check = { interval = 9; expect = \"\" } })");
    const struct check_config *empty = &config->endpoints[0]->settings.check;
    const struct check_config *slow = &config->endpoints[1]->settings.check;

    ck_assert(empty->interval_ms == 2000 && empty->timeout_ms == 2000);
    ck_assert(empty->rise == 2 && empty->fall == 3 && !empty->probe);
    ck_assert(slow->timeout_ms == 9000 && slow->probe->steps->expect.bytes &&
              slow->probe->steps->expect.size == 0);
    config_free(config);
}
END_TEST

START_TEST(admission_keys_reach_their_fields)
{
    struct config *config =
        parse("endpoints = { listen = \"*:7\"; protocol = \"udp\"; echo = true;"
              "  allow = [\"::1\", \"unix\"]; deny = []; accept_proxy = \"::/0\";"
              "  max_sessions_per_source = 1; session_rate_per_source = 2;"
              "  datagram_rate_per_source = 3; };");
    const struct endpoint_config *endpoint = config->endpoints[0];
    const union ip local = {.sa.sa_family = AF_UNIX};
    const union ip ipv6 = {.sa.sa_family = AF_INET6};

    ck_assert(cidr_set_contains(endpoint->allow, &local) && !endpoint->deny);
    ck_assert(!cidr_set_contains(endpoint->allow, &ipv6));
    ck_assert(cidr_set_contains(endpoint->accept_proxy, &ipv6));
    ck_assert_uint_eq(endpoint->max_sessions_per_source, 1);
    ck_assert_uint_eq(endpoint->session_rate_per_source, 2);
    ck_assert_uint_eq(endpoint->datagram_rate_per_source, 3);
    config_free(config);
}
END_TEST

START_TEST(durations_become_milliseconds)
{
    static const struct {
        const char *value;
        uint64_t ms;
    } cases[] = {
        {"0", 0},
        {"\"0s\"", 0},
        {"30", 30000},
        {"0.25", 250},
        {"1e3", 1000000},
        {"\"30\"", 30000},
        {"\"500ms\"", 500},
        {"\"1.001 S\"", 1001},
        {"\"5m\"", 300000},
        {"\"1h30m\"", 5400000},
        {"\"365d\"", 31536000000},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        char text[256];

        snprintf(text, sizeof text, "drain_timeout = %s; " ECHO, cases[i].value);
        struct config *config = parse(text);
        ck_assert_uint_eq(config->drain_ms, cases[i].ms);
        config_free(config);
    }
}
END_TEST

START_TEST(only_the_default_half_close_timeout_follows_idle_timeout)
{
    static const struct {
        const char *keys;
        uint64_t ms;
    } cases[] = {
        {"idle_timeout = 1;", 1000},
        {"idle_timeout = 121;", 120000},
        {"idle_timeout = 0;", 120000},
        {"idle_timeout = 1; half_close_timeout = 30;", 30000},
        {"half_close_timeout = 120; idle_timeout = 1;", 120000},
        {"half_close_timeout = 0; idle_timeout = 1;", 0},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        char text[256];

        snprintf(text, sizeof text, "endpoints = { listen = \"*:7\"; echo = true; %s };",
                 cases[i].keys);
        struct config *config = parse(text);
        ck_assert_uint_eq(config->endpoints[0]->half_close_ms, cases[i].ms);
        config_free(config);
    }
}
END_TEST

START_TEST(counts_follow_the_model)
{
    static const struct {
        const char *text;
        unsigned lanes;
        unsigned threads;
    } cases[] = {
        {"io = { model = \"single\" }" ECHO, 1, 1},
        {"io = { model = \"single\"; lanes = 4 }" ECHO, 4, 1},
        {"io = { lanes = 4 }" ECHO, 4, 4},
        {"io = { model = \"shared\"; threads = 3 }" ECHO, 13, 3},
        {"io = { model = \"shared\"; threads = 200 }" ECHO, 256, 200},
        {"io = { model = \"shared\"; lanes = 1 }" ECHO, 1, 1},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct config *config = parse(cases[i].text);

        ck_assert_uint_eq(config->io.lanes, cases[i].lanes);
        ck_assert_uint_eq(config->io.threads, cases[i].threads);
        config_free(config);
    }
}
END_TEST

START_TEST(relative_socket_paths_start_at_the_file)
{
    struct config *config =
        parse("endpoints = { listen = \"unix:./run//a\"; forward = \"unix:///run/b\"; }");

    ck_assert_str_eq(config->endpoints[0]->listen[0].name, "/run/a");
    ck_assert_str_eq(config->endpoints[0]->name, "unix:/run/a");
    ck_assert_str_eq(config->endpoints[0]->routes[0].upstreams[0].address.name, "/run/b");
    config_free(config);
}
END_TEST

START_TEST(an_endpoint_outlives_its_configuration)
{
    struct config_arguments arguments = {
        .listen = "127.0.0.1:7",
        .forward = (const char *[]){"[::1]:8"},
        .forward_count = 1,
        .udp = true,
    };
    struct config *config;
    char *errors;

    ck_assert_int_eq(config_from_arguments(&arguments, &config, &errors), 0);
    struct endpoint_config *endpoint = endpoint_config_hold(config->endpoints[0]);
    config_free(config);
    ck_assert(endpoint->udp && !endpoint->tcp && !endpoint->echo);
    ck_assert_str_eq(endpoint->routes[0].upstreams[0].address.text, "[::1]:8");
    endpoint_config_release(endpoint);
}
END_TEST

/* Each cut is in a block of its exact size, so that a sanitizer sees any read past the end. */
START_TEST(a_file_cut_anywhere_is_refused)
{
    const char *text = "\xef\xbb\xbf/* a */ endpoints = ( # b\r\n { name = \"\\x41\\\\\"; "
                       "listen = [\"*:7\"]; echo = true; max_sessions = 10 } )";

    for (size_t length = 1; length < strlen(text); length++) {
        char *cut = malloc(length);
        struct config *config;
        char *errors;

        ck_assert_ptr_nonnull(cut);
        memcpy(cut, text, length);
        int error = config_parse("a.conf", cut, length, &config, &errors);
        free(cut);
        ck_assert_int_eq(error, -EINVAL);
        ck_assert_msg(strncmp(errors, "a.conf:", 7) == 0, "%s", errors);
        free(errors);
    }
    config_free(parse(text));
}
END_TEST

#define ROUTES                                                                                     \
    "routes = ({ server_name = [\"a.test\", \"*.b.test\"]; forward = \"a:1\"; },"                  \
    "  { forward = [\"b:1\", \"b:2\"]; server_name = \"X.b.test.\"; });"

START_TEST(forward_is_the_last_route_wherever_it_is_written)
{
    struct config *config =
        parse("endpoints = ({ listen = \"*:1\"; forward = \"c:1\";" ROUTES "},"
              "{ listen = \"*:2\";" ROUTES "forward = \"c:1\"; }, { listen = \"*:3\";" ROUTES "},"
              "{ listen = \"*:4\"; forward = \"c:1\"; });");

    for (size_t i = 0; i < 3; i++) {
        const struct endpoint_config *endpoint = config->endpoints[i];

        ck_assert_uint_eq(endpoint->route_count, i < 2 ? 3 : 2);
        ck_assert_int_eq(endpoint->has_forward, i < 2);
        for (size_t r = 0; r < endpoint->route_count; r++)
            ck_assert_int_eq(endpoint->routes[r].upstreams[0].address.name[0], "abc"[r]);
        ck_assert_uint_eq(
            config_route_for(endpoint, &(struct route_query){.server_name = "a.test"}), 0);
        ck_assert_uint_eq(
            config_route_for(endpoint, &(struct route_query){.server_name = "y.x.b.test"}), 0);
        ck_assert_uint_eq(
            config_route_for(endpoint, &(struct route_query){.server_name = "x.B.test"}), 1);
        ck_assert_uint_eq(
            config_route_for(endpoint, &(struct route_query){.server_name = "b.test"}),
            i < 2 ? 2 : ROUTE_NONE);
        ck_assert_uint_eq(config_route_for(endpoint, &(struct route_query){.server_name = ""}),
                          i < 2 ? 2 : ROUTE_NONE);
    }
    ck_assert_uint_eq(
        config_route_for(config->endpoints[3], &(struct route_query){.server_name = "a.test"}), 0);
    config_free(config);
}
END_TEST

START_TEST(upstream_tls_verifies_with_one_store_of_the_system)
{
    struct config *config =
        parse("endpoints = ({ listen = \"*:1\"; forward = \"a:1\"; upstream_tls = true; },"
              "{ listen = \"*:2\"; forward = \"a:1\"; upstream_tls = { server_name = \"b.\"; }; },"
              "{ listen = \"*:3\"; forward = \"a:1\"; upstream_tls = false; });");
    SSL_CTX *first = config->endpoints[0]->settings.upstream_tls.own.context;
    SSL_CTX *second = config->endpoints[1]->settings.upstream_tls.own.context;

    ck_assert(SSL_CTX_get_verify_mode(first) & SSL_VERIFY_PEER);
    ck_assert_int_ge(SSL_CTX_get_min_proto_version(first), TLS1_2_VERSION);
    ck_assert_ptr_eq(SSL_CTX_get_cert_store(first), SSL_CTX_get_cert_store(second));
    ck_assert_ptr_null(config->endpoints[0]->settings.upstream_tls.server_name);
    ck_assert_str_eq(config->endpoints[1]->settings.upstream_tls.server_name, "b");
    ck_assert_ptr_null(config->endpoints[2]->settings.upstream_tls.own.context);
    config_free(config);
}
END_TEST

/* A certificate that expires as 2100 begins, and its key. `path` is a template for mkstemp. */
static void write_identity(char *path)
{
    FILE *file = fdopen(mkstemp(path), "w");
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();

    ck_assert(file && key && certificate && X509_set_pubkey(certificate, key));
    ck_assert(ASN1_TIME_set_string(X509_getm_notBefore(certificate), "20000101000000Z"));
    ck_assert(ASN1_TIME_set_string(X509_getm_notAfter(certificate), "21000101000000Z"));
    ck_assert(X509_sign(certificate, key, EVP_sha256()) && PEM_write_X509(file, certificate));
    ck_assert(PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    ck_assert_int_eq(fclose(file), 0);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

START_TEST(a_file_is_shared)
{
    char a[] = "/tmp/arknet-XXXXXX";
    char b[] = "/tmp/arknet-XXXXXX";
    char text[1024];

    write_identity(a);
    write_identity(b);
    snprintf(text, sizeof text,
             "endpoints = ({ listen = \"*:1\"; forward = \"a:1\";"
             "  upstream_tls = { certificate = \"%s\"; ca = \"%s\"; };"
             "  tls = ({ certificate = \"%s\" }, { certificate = \"%s\" },"
             "         { certificate = \"%s\" }); },"
             "{ listen = \"*:2\"; echo = true;"
             "  tls = { certificate = \"%s\"; client_ca = \"%s\"; }; });",
             b, a, a, b, a, a, a);
    struct config *config = parse(text);
    const struct certificate_config *list = config->endpoints[0]->settings.tls.certificates;
    const struct certificate_config *upstream = &config->endpoints[0]->settings.upstream_tls.own;
    const struct certificate_config *other = config->endpoints[1]->settings.tls.certificates;

    unlink(a);
    unlink(b);
    ck_assert_int_eq(other->expires, 4102444800);
    ck_assert_ptr_null(config->warnings);
    ck_assert_ptr_eq(SSL_CTX_get_cert_store(upstream->context),
                     SSL_CTX_get_cert_store(other->context));
    ck_assert_ptr_eq(SSL_CTX_get0_privatekey(list[0].context),
                     SSL_CTX_get0_privatekey(other->context));
    config_free(config);
}
END_TEST

START_TEST(a_refused_key_leaves_no_error_with_openssl)
{
    const char *text = "endpoints = { listen = \"*:1\"; echo = true;"
                       "tls = { certificate = \"/dev/null\"; key = \"/proc/self/comm\"; }; };";
    struct config *config;
    char *errors;

    ck_assert_int_eq(config_parse("a.conf", text, strlen(text), &config, &errors), -EINVAL);
    ck_assert_msg(strstr(errors, "holds no private key"), "%s", errors);
    ck_assert_uint_eq(ERR_peek_error(), 0);
    free(errors);
}
END_TEST

UNIT_SUITE(config, defaults_are_filled_in, every_key_reaches_its_field,
           upstream_keys_reach_their_fields, a_check_has_defaults,
           admission_keys_reach_their_fields, durations_become_milliseconds,
           only_the_default_half_close_timeout_follows_idle_timeout, counts_follow_the_model,
           relative_socket_paths_start_at_the_file, an_endpoint_outlives_its_configuration,
           a_file_cut_anywhere_is_refused, forward_is_the_last_route_wherever_it_is_written,
           upstream_tls_verifies_with_one_store_of_the_system, a_file_is_shared,
           a_refused_key_leaves_no_error_with_openssl);
