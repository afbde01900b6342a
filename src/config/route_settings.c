#include "config/route_settings.h"

#include "config/name_map.h"

#include <openssl/ssl.h>
#include <stdlib.h>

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

const struct certificate_config *tls_config_certificate(const struct tls_config *tls,
                                                        const char *server_name)
{
    return &tls->certificates[name_map_find(tls->names, server_name, 0)];
}
