#include "server/stats.h"

#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE_BYTES = 64
};

const char *const protocol_names[] = {[PROTOCOL_TCP] = "tcp", [PROTOCOL_UDP] = "udp"};

const char *const close_reason_names[] = {
    [CLOSE_FINISHED] = "finished",
    [CLOSE_CLIENT_RESET] = "client_reset",
    [CLOSE_UPSTREAM_RESET] = "upstream_reset",
    [CLOSE_CONNECT_FAILED] = "connect_failed",
    [CLOSE_CONNECT_TIMEOUT] = "connect_timeout",
    [CLOSE_IDLE_TIMEOUT] = "idle_timeout",
    [CLOSE_HALF_CLOSE_TIMEOUT] = "half_close_timeout",
    [CLOSE_STOPPED] = "stopped",
    [CLOSE_KILLED] = "killed",
    [CLOSE_NO_RESOURCES] = "no_resources",
    [CLOSE_LOOP] = "loop",
    [CLOSE_NO_UPSTREAM] = "no_upstream",
    [CLOSE_UPSTREAM_DOWN] = "upstream_down",
    [CLOSE_BAD_HEADER] = "bad_header",
    [CLOSE_HANDSHAKE_TIMEOUT] = "handshake_timeout",
    [CLOSE_REFUSED] = "refused",
    [CLOSE_TLS_FAILED] = "tls_failed",
    [CLOSE_UPSTREAM_TLS_FAILED] = "upstream_tls_failed",
    [CLOSE_NO_ROUTE] = "no_route",
};

const char *const refusal_names[] = {
    [REFUSAL_MAX_SESSIONS] = "max_sessions",
    [REFUSAL_DESCRIPTORS] = "descriptors",
    [REFUSAL_MEMORY] = "memory",
    [REFUSAL_DENIED] = "denied",
    [REFUSAL_UNTRUSTED] = "untrusted",
    [REFUSAL_SOURCE_SESSIONS] = "source_sessions",
    [REFUSAL_SOURCE_RATE] = "source_rate",
    [REFUSAL_NO_UPSTREAM] = "no_upstream",
    [REFUSAL_HANDSHAKES] = "handshakes",
};

const char *const drop_reason_names[] = {
    [DROP_REFUSED] = "refused",       [DROP_IGNORED] = "ignored",
    [DROP_TRUNCATED] = "truncated",   [DROP_SEND_FAILED] = "send_failed",
    [DROP_OVERFLOW] = "overflow",     [DROP_RATE] = "rate",
    [DROP_BAD_HEADER] = "bad_header",
};

const uint64_t connect_bounds_us[] = {100,   500,    1000,   5000,    10000,
                                      50000, 100000, 500000, 1000000, 5000000};

struct account *account_create(unsigned lane_count)
{
    struct account *account = calloc(1, sizeof *account + lane_count * sizeof account->tallies[0]);

    if (account) {
        account->references = 1;
        account->lane_count = lane_count;
    }
    return account;
}

struct account *account_hold(struct account *account)
{
    account->references++;
    return account;
}

void account_release(struct account *account)
{
    if (!account || --account->references > 0)
        return;
    for (unsigned lane = 0; lane < account->lane_count; lane++)
        for (unsigned protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
            free(account->tallies[lane][protocol]);
    free(account);
}

struct tally *account_tally(struct account *account, unsigned lane, enum protocol protocol)
{
    static struct tally unread;
    struct tally *tally = account->tallies[lane][protocol];

    if (tally)
        return tally;
    tally =
        aligned_alloc(CACHE_LINE_BYTES, (sizeof *tally / CACHE_LINE_BYTES + 1) * CACHE_LINE_BYTES);
    if (!tally)
        return &unread;
    memset(tally, 0, sizeof *tally);
    account->tallies[lane][protocol] = tally;
    return tally;
}

bool account_sum(const struct account *account, enum protocol protocol, struct tally *sum)
{
    bool any = false;

    for (unsigned lane = 0; lane < account->lane_count; lane++) {
        const struct tally *tally = account->tallies[lane][protocol];
        for (size_t i = 0; tally && i < sizeof *sum / sizeof(counter); i++)
            counter_add((counter *)sum + i, ((const counter *)tally)[i]);
        any |= tally != NULL;
    }
    return any;
}

void tally_connect(struct tally *tally, uint64_t duration_us)
{
    unsigned bound = 0;

    while (bound < CONNECT_BOUND_COUNT && duration_us > connect_bounds_us[bound])
        bound++;
    counter_add(&tally->connects[bound], 1);
    counter_add(&tally->connect_us, duration_us);
}
