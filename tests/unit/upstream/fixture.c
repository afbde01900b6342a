#include "fixture.h"

#include "support.h"

#include <check.h>
#include <errno.h>
#include <stdio.h>

struct upstream *upstream_from_text(const char *text)
{
    struct address address;
    const char *why = NULL;

    log_set_level(LOG_LEVEL_ERROR);
    ck_assert_msg(address_parse(text, &address, &why) == 0, "%s: %s", text, why);
    struct upstream *upstream = upstream_create("db", "", &address);
    ck_assert_ptr_nonnull(upstream);
    address_clear(&address);
    return upstream;
}

bool resolve_to(struct upstream *upstream, const char *hosts)
{
    union ip addresses[ANSWER_ADDRESSES_MAX];
    unsigned count = 0;
    char host[64];

    for (int length; sscanf(hosts, "%63s%n", host, &length) == 1; hosts += length)
        addresses[count++] = ip_from_text(host);
    return upstream_set_hosts(upstream, addresses, count);
}

void take_down(struct upstream *upstream, const char *host, uint64_t now_ms)
{
    static const struct group_settings unchecked;
    struct balance_request request = {.settings = &unchecked, .now_ms = now_ms};
    union ip ip = host ? ip_from_text(host) : upstream->address.ip;

    upstream_note_attempt(upstream, &request, &ip, failure_of_connection(-EHOSTUNREACH));
    ck_assert(!upstream_host_is_up(upstream, &ip));
}

void pass_first_checks(struct upstream *upstream)
{
    for (unsigned i = 0; i < upstream->host_count; i++)
        upstream_note_check(upstream, &(struct group_settings){0}, &upstream->hosts[i].ip,
                            (struct failure){0}, 0);
}
