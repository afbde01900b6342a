/* An input is one text, read as an address, as a host, and as something to escape. */
#include "fuzz.h"

#include "base/address.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void fuzz_prepare(const char *program)
{
    static const char *const seeds[] = {
        "127.0.0.1:80", "[::1]:80-90",    "[fe80::1%1]:53",        "*:7007",      "::1",
        "127.0.0.1",    "db.example.:80", "[::ffff:127.0.0.1]:80", "unix:/run/é", "systemd:web",
    };

    (void)program;
    for (size_t i = 0; i < ARRAY_LENGTH(seeds); i++)
        fuzz_seed_text(seeds[i]);
}

static void check_refusal(int error, const char *why)
{
    REQUIRE(error == -EINVAL && strstr(why, "; ") && text_is_plain(why));
}

static void check_round_trip(const union ip *ip)
{
    struct address again;
    const char *why;

    REQUIRE(address_parse(ip_format(ip).text, &again, &why) == 0);
    REQUIRE(again.kind == ADDRESS_IP && ip_equal(&again.ip, ip));
    address_clear(&again);
}

static void check_address(const char *text)
{
    struct address address;
    const char *why;
    int error = address_parse(text, &address, &why);

    if (error) {
        check_refusal(error, why);
        return;
    }
    bool has_port = address.kind != ADDRESS_UNIX && address.kind != ADDRESS_SYSTEMD;
    bool has_name = address.kind != ADDRESS_IP && address.kind != ADDRESS_ANY;
    REQUIRE(strcmp(address.text, text) == 0 && text_is_plain(text));
    REQUIRE((address.port > 0) == has_port);
    REQUIRE(address.port_count > 0 && address.port + address.port_count - 1 <= UINT16_MAX);
    REQUIRE(has_name ? *address.name && strstr(text, address.name) : !address.name);
    if (address.kind == ADDRESS_IP) {
        REQUIRE(ip_port(&address.ip) == address.port);
        check_round_trip(&address.ip);
    }
    address_clear(&address);
}

static void check_host(const char *text)
{
    union ip ip;
    const char *why;
    int error = address_parse_host(text, &ip, &why);

    if (error) {
        check_refusal(error, why);
        return;
    }
    REQUIRE(ip_port(&ip) == 0);
    ip_set_port(&ip, 1);
    check_round_trip(&ip);
}

static void check_escape(const char *text)
{
    size_t length = strlen(text);
    char *whole = malloc(4 * length + 1);
    char *cut = malloc(length / 2 + 1);

    REQUIRE(whole && cut);
    text_escape(whole, 4 * length + 1, text);
    REQUIRE(text_is_plain(whole) && (strcmp(whole, text) == 0) == text_is_plain(text));

    size_t kept = text_escape(cut, length / 2 + 1, text);
    REQUIRE(kept == strlen(cut) && text_is_plain(cut) && strncmp(cut, whole, kept) == 0);
    free(whole);
    free(cut);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);

    check_address(text);
    check_host(text);
    check_escape(text);
    free(text);
    return 0;
}
