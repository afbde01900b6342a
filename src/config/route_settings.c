#include "config/route_settings.h"

#include "base/macros.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <time.h>

const struct route_settings route_settings_defaults = {
    .queue_size = 10000,
    .queue_ms = 30000,
    .connect_ms = 5000,
};

const char *const config_balance_names[] = {"round-robin", "least-sessions", "source-hash", NULL};

static void certificate_clear(struct certificate_config *certificate)
{
    SSL_CTX_free(certificate->context);
    free(certificate->path);
}

static void tls_clear(struct tls_config *tls)
{
    for (size_t i = 0; i < tls->count; i++)
        certificate_clear(&tls->certificates[i]);
    free(tls->certificates);
    name_map_destroy(tls->names);
    free(tls->defaults.values);
}

void route_settings_clear(struct route_settings *settings, const struct route_settings *inherited)
{
    if (settings->tls.certificates != inherited->tls.certificates)
        tls_clear(&settings->tls);
    if (settings->check.probe != inherited->check.probe)
        probe_config_release(settings->check.probe);
    if (settings->sources.addresses != inherited->sources.addresses)
        free(settings->sources.addresses);
    if (settings->upstream_tls.own.context != inherited->upstream_tls.own.context) {
        certificate_clear(&settings->upstream_tls.own);
        free(settings->upstream_tls.server_name);
    }
}

const char *route_settings_tcp_only_key(const struct route_settings *settings)
{
    if (settings->tls.count > 0)
        return "tls";
    if (settings->upstream_tls.own.context)
        return "upstream_tls";
    return settings->send_proxy == 1 ? "send_proxy" : NULL;
}

static bool has_kind(const uint64_t *kinds, size_t count, uint64_t kind)
{
    for (size_t i = 0; i < count; i++)
        if (kinds[i] == kind)
            return true;
    return false;
}

size_t tls_config_contexts(const struct tls_config *tls, const char *server_name,
                           SSL_CTX **contexts, size_t max)
{
    struct name_matches found = name_map_find(tls->names, server_name);
    int64_t now = time(NULL);
    uint64_t kinds[max];
    size_t count = 0;

    if (found.exact.count + found.wildcard.count == 0)
        found.exact = tls->defaults;

    const struct {
        struct name_values list;
        bool valid;
    } ranks[] = {
        {found.exact, true}, {found.wildcard, true}, {found.exact, false}, {found.wildcard, false}};
    for (size_t r = 0; r < ARRAY_LENGTH(ranks); r++) {
        for (size_t i = 0; i < ranks[r].list.count && count < max; i++) {
            const struct certificate_config *each = &tls->certificates[ranks[r].list.values[i]];
            bool valid = each->starts <= now && now < each->expires;

            if (valid == ranks[r].valid && !has_kind(kinds, count, each->key_kind)) {
                kinds[count] = each->key_kind;
                contexts[count++] = each->context;
            }
        }
    }
    return count;
}
