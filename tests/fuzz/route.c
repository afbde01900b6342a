/*
 * An input is a byte that chooses the client, and then the start of its stream. The index must find
 * the route that a look at each route in turn finds, however the stream is split.
 */
#include "fuzz.h"

#include "config/config.h"
#include "config/load/load.h"
#include "net/tls/client_hello.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    PREFIXES = 32
};

/* The places of the routes in the file, which is also their rank. */
enum {
    BY_NAME_AND_ALPN,
    BY_NAME,
    BY_LONG_START,
    BY_CLIENT_AND_SSH,
    BY_HTTP,
    BY_ALPN,
    BY_SHORT_START,
    BY_TLS,
    BY_SILENCE,
    BY_CLIENT,
    BY_NOTHING
};

static const char file[] =
    "endpoints = { listen = \"127.0.0.1:1\"; forward = \"127.0.0.1:2\"; routes = ("
    "{ server_name = \"a\"; alpn = \"h2\"; forward = \"127.0.0.1:2\"; },"
    "{ server_name = \"a\"; forward = \"127.0.0.1:2\"; },"
    "{ starts_with = [\"GET /a\", \"SSH-1\"]; forward = \"127.0.0.1:2\"; },"
    "{ client = \"127.0.0.0/25\"; detect = \"ssh\"; forward = \"127.0.0.1:2\"; },"
    "{ detect = \"http\"; forward = \"127.0.0.1:2\"; },"
    "{ alpn = \"h2\"; forward = \"127.0.0.1:2\"; },"
    "{ starts_with_hex = [\"47\", \"160302\"]; forward = \"127.0.0.1:2\"; },"
    "{ detect = \"tls\"; forward = \"127.0.0.1:2\"; },"
    "{ detect = \"silent\"; forward = \"127.0.0.1:2\"; },"
    "{ client = \"127.0.0.192/26\"; forward = \"127.0.0.1:2\"; }); };";

static struct config *config;

struct start {
    uint8_t host;
    const uint8_t *bytes;
    size_t size;
};

static size_t find(struct start start, bool may_grow)
{
    union ip client = {
        .v4 = {.sin_family = AF_INET, .sin_addr = {htonl(0x7f000000U + start.host)}}};
    void *copy = fuzz_copy(start.bytes, start.size);
    struct client_hello hello;
    int error = client_hello_parse(copy, start.size, &hello);
    struct route_query query = {
        .client = cidr_block_of(&client),
        .awaits_hello = may_grow && error == -EAGAIN,
        .server_name = hello.name,
        .alpn = hello.alpn,
        .alpn_size = hello.alpn_size,
    };

    route_query_set_stream(&query, copy, start.size, may_grow);
    size_t route = config_route_for(config->endpoints[0], &query);
    free(copy);
    return route;
}

static bool begins(struct start start, const char *text)
{
    return start.size >= strlen(text) && memcmp(start.bytes, text, strlen(text)) == 0;
}

static bool offers_h2(const struct client_hello *hello)
{
    for (size_t at = 0; at < hello->alpn_size; at += 1U + hello->alpn[at])
        if (hello->alpn[at] == 2 && memcmp(hello->alpn + at + 1, "h2", 2) == 0)
            return true;
    return false;
}

static size_t find_in_turn(struct start start)
{
    struct client_hello hello;

    client_hello_parse(start.bytes, start.size, &hello);
    bool is_named = strcasecmp(hello.name, "a") == 0 || strcasecmp(hello.name, "a.") == 0;
    const bool holds[] = {
        [BY_NAME_AND_ALPN] = is_named && offers_h2(&hello),
        [BY_NAME] = is_named,
        [BY_LONG_START] = begins(start, "GET /a") || begins(start, "SSH-1"),
        [BY_CLIENT_AND_SSH] = start.host < 128 && begins(start, "SSH-"),
        [BY_HTTP] = detect_in_stream(DETECT_HTTP, start.bytes, start.size) == MATCH_YES,
        [BY_ALPN] = offers_h2(&hello),
        [BY_SHORT_START] = begins(start, "G") || begins(start, "\x16\3\2"),
        [BY_TLS] = begins(start, "\x16\3"),
        [BY_SILENCE] = start.size == 0,
        [BY_CLIENT] = start.host >= 192,
        [BY_NOTHING] = true,
    };
    size_t route = 0;

    while (!holds[route])
        route++;
    return route;
}

void fuzz_prepare(const char *program)
{
    static const uint8_t hello[] = "\1\x16\3\1\0\x42\1\0\0\x3e\3\3"
                                   "thirty-two bytes that are random"
                                   "\0\0\2\x13\1\1\0\0\x13"
                                   "\0\x10\0\5\0\3\2h2"
                                   "\0\0\0\6\0\4\0\0\1a";
    char *errors;

    (void)program;
    REQUIRE(config_parse("routes", file, strlen(file), &config, &errors) == 0);
    REQUIRE(find((struct start){1, hello + 1, sizeof hello - 2}, true) == BY_NAME_AND_ALPN);
    fuzz_seed(hello, sizeof hello - 1);
    fuzz_seed_text("\1GET /index.html HTTP/1.1\r\n");
    fuzz_seed_text("\1SSH-2.0-client\r\n");
    fuzz_seed_text("\xffPRI * HTTP/2.0\r\n");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;

    struct start whole = {data[0], data + 1, size - 1};
    size_t route = find(whole, false);
    bool is_settled = false;

    REQUIRE(route == find_in_turn(whole));
    for (size_t cut = 0; cut < size; cut += 1 + size / PREFIXES) {
        size_t early = find((struct start){whole.host, whole.bytes, cut}, true);

        REQUIRE(early == route || (early == ROUTE_UNSETTLED && !is_settled));
        is_settled = early == route;
    }
    return 0;
}
