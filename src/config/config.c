#include "config/config.h"

#include "config/load/arguments.h"
#include "config/name_map.h"
#include "config/schema.h"
#include "config/sections/global.h"
#include "config/sections/keys.h"
#include "config/sections/service.h"
#include "config/sections/upstreams.h"
#include "config/tls/certificate.h"
#include "config/validate/cross.h"

#include <errno.h>
#include <openssl/x509_vfy.h>
#include <stdlib.h>

static const struct config defaults = {
    .io.model = CONFIG_MODEL_POOL,
    .drain_ms = 10000,
    .linger_ms = 3600000,
    .log_level = LOG_LEVEL_INFO,
};

static bool begin(struct reader *reader, const char *file)
{
    *reader = (struct reader){.file = file};
    reader->config = problems_allocated(&reader->problems, malloc(sizeof defaults));
    if (reader->config)
        *reader->config = defaults;
    return reader->config;
}

static void complete(struct reader *reader)
{
    struct config *config = reader->config;

    if (reader->draft_count == 0) {
        problems_add(&reader->problems, (struct place){.file = reader->file, .line = 1},
                     "no endpoints; add some, as in "
                     "endpoints = ( { listen = \"127.0.0.1:7007\"; echo = true; } );");
        return;
    }
    config->io_written = config->io;
    io_fill_defaults(&config->io);
    config->endpoints = calloc(reader->draft_count, sizeof(struct endpoint_config *));
    if (!problems_allocated(&reader->problems, config->endpoints))
        return;
    config->endpoint_count = reader->draft_count;
    for (size_t i = 0; i < reader->draft_count; i++)
        config->endpoints[i] = endpoint_config_hold(reader->drafts[i].endpoint);
}

static int finish(struct reader *reader, struct config **config, char **problems)
{
    service_default_control(reader);
    cross_check(reader);
    reader->config->warnings = reader->warnings.text;
    reader->problems.out_of_memory |= reader->warnings.out_of_memory;
    if (reader->problems.count == 0 && !reader->problems.out_of_memory)
        complete(reader);

    for (size_t i = 0; i < reader->draft_count; i++) {
        endpoint_config_release(reader->drafts[i].endpoint);
        free(reader->drafts[i].file);
        free(reader->drafts[i].listen_lines);
    }
    for (size_t i = 0; i < reader->service_count; i++) {
        free(reader->services[i].file);
        free(reader->services[i].listen_lines);
    }
    free(reader->drafts);
    file_set_clear(&reader->files);
    X509_STORE_free(reader->system_authorities);

    if (reader->problems.out_of_memory) {
        config_free(reader->config);
        free(reader->problems.text);
        return -ENOMEM;
    }
    if (reader->problems.count > 0) {
        config_free(reader->config);
        *problems = reader->problems.text;
        return -EINVAL;
    }
    *config = reader->config;
    return 0;
}

int config_load(const char *path, struct config **config, char **problems)
{
    struct reader reader;
    size_t length;

    if (!begin(&reader, path))
        return -ENOMEM;
    char *text = file_read(&reader.problems, &reader.files, path, NULL, &length);
    if (text)
        reader_parse(&reader, path, text, length, keys_main);
    free(text);
    return finish(&reader, config, problems);
}

int config_parse(const char *path, const char *text, size_t length, struct config **config,
                 char **problems)
{
    struct reader reader;

    if (!begin(&reader, path))
        return -ENOMEM;
    if (length > (size_t)BOUND_TEXT_MIB << 20) {
        problems_add(&reader.problems, (struct place){.file = path},
                     "the configuration is too large; keep it within %d MiB", BOUND_TEXT_MIB);
    } else {
        reader.files.bytes = length;
        reader_parse(&reader, path, text, length, keys_main);
    }
    return finish(&reader, config, problems);
}

int config_from_arguments(const struct config_arguments *arguments, struct config **config,
                          char **problems)
{
    struct reader reader;
    config_t tree;

    /* As a file name this has no slash, so relative paths start at the working directory. */
    if (!begin(&reader, "command line"))
        return -ENOMEM;
    config_init(&tree);
    if (arguments_add(config_root_setting(&tree), arguments))
        keys_read(&reader, keys_main, config_root_setting(&tree), reader.config);
    else
        reader.problems.out_of_memory = true;
    config_destroy(&tree);
    return finish(&reader, config, problems);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->endpoint_count; i++)
        endpoint_config_release(config->endpoints[i]);
    free(config->endpoints);
    free(config->nameservers);
    free(config->warnings);
    endpoint_config_release(config->control);
    endpoint_config_release(config->metrics);
    free(config);
}

struct endpoint_config *endpoint_config_hold(struct endpoint_config *endpoint)
{
    atomic_fetch_add(&endpoint->references, 1);
    return endpoint;
}

void endpoint_config_release(struct endpoint_config *endpoint)
{
    if (!endpoint || atomic_fetch_sub(&endpoint->references, 1) > 1)
        return;
    for (size_t i = 0; i < endpoint->listen_count; i++)
        address_clear(&endpoint->listen[i]);
    for (size_t i = 0; i < endpoint->route_count; i++)
        forward_clear(&endpoint->routes[i]);
    for (size_t i = 0; i < endpoint->certificate_count; i++)
        certificate_clear(&endpoint->certificates[i]);
    certificate_clear(&endpoint->upstream_tls);
    name_map_destroy(endpoint->certificate_names);
    name_map_destroy(endpoint->route_names);
    cidr_set_destroy(endpoint->allow);
    cidr_set_destroy(endpoint->deny);
    cidr_set_destroy(endpoint->accept_proxy);
    free(endpoint->check.send.bytes);
    free(endpoint->check.expect.bytes);
    free(endpoint->certificates);
    free(endpoint->upstream_server_name);
    free(endpoint->routes);
    free(endpoint->listen);
    free(endpoint->name);
    free(endpoint);
}

const char *config_model_name(enum config_model model)
{
    return keys_models[model];
}

const char *config_balance_name(enum config_balance balance)
{
    return keys_balances[balance];
}

const struct certificate_config *config_certificate_for(const struct endpoint_config *endpoint,
                                                        const char *server_name)
{
    return &endpoint->certificates[name_map_find(endpoint->certificate_names, server_name, 0)];
}

size_t config_route_for(const struct endpoint_config *endpoint, const char *server_name)
{
    size_t fallback = endpoint->route_count - endpoint->has_forward;

    return endpoint->route_names ? name_map_find(endpoint->route_names, server_name, fallback)
                                 : fallback;
}
