#include "upstream/settings.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

static size_t text_size(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

/* Copies the bytes to `space`, and moves that on. NULL stays NULL. */
static char *place(char **space, const char *bytes, size_t size)
{
    char *copy = bytes ? memcpy(*space, bytes, size) : NULL;

    *space += size;
    return copy;
}

struct group_settings *group_settings_create(const struct route_config *route)
{
    const struct route_settings *config = route->settings;
    const struct check_config *check = &config->check;
    const char *server_name = config->upstream_tls.server_name;
    size_t sources_size = config->sources.count * sizeof(union ip);
    struct group_settings *settings =
        malloc(sizeof *settings + sources_size + text_size(server_name));
    if (!settings)
        return NULL;

    char *space = (char *)(settings + 1);
    *settings = (struct group_settings){
        .references = 1,
        .balance = config->balance,
        .when_all_down = config->when_all_down,
        .slow_start_ms = config->slow_start_ms,
        .check = *check,
        .udp = check_config_is_udp(check, route->udp),
        .connect_ms = config->connect_ms,
        .sources.count = config->sources.count,
        .transparent = config->transparent,
        .send_proxy = config->send_proxy,
        .tls = config->upstream_tls.own.context,
    };

    settings->sources.addresses =
        (void *)place(&space, (char *)config->sources.addresses, sources_size);
    settings->tls_server_name = place(&space, server_name, text_size(server_name));
    memcpy(settings->source_interface, config->source_interface, IFNAMSIZ);
    probe_config_hold(check->probe);
    if (settings->tls)
        SSL_CTX_up_ref(settings->tls);
    return settings;
}

struct group_settings *group_settings_hold(struct group_settings *settings)
{
    settings->references++;
    return settings;
}

void group_settings_release(struct group_settings *settings)
{
    if (!settings || --settings->references > 0)
        return;
    probe_config_release(settings->check.probe);
    SSL_CTX_free(settings->tls);
    free(settings);
}

int group_settings_start_tls(const struct group_settings *settings, struct stream *stream,
                             struct share *share, const char *endpoint_name,
                             const struct address *upstream)
{
    return tls_connect(stream, share, settings->tls, endpoint_name,
                       settings->tls_server_name ? settings->tls_server_name : upstream->name,
                       &upstream->ip);
}
