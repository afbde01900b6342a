#include "config/load/load.h"

#include "config/load/arguments.h"
#include "config/sections/global.h"
#include "config/sections/keys.h"
#include "config/syntax/file.h"
#include "config/syntax/list_file.h"
#include "config/tls/pem.h"
#include "config/validate/conflicts.h"

#include <errno.h>
#include <openssl/x509_vfy.h>
#include <stdlib.h>

static const struct config defaults = {
    .io.model = CONFIG_MODEL_POOL,
    .io.busy_poll = true,
    .drain_ms = 10000,
    .linger_ms = 3600000,
    .log_level = LOG_LEVEL_INFO,
};

static bool begin(struct reader *reader, const char *file)
{
    *reader = (struct reader){.file = file, .sections = keys_sections};
    reader->config = errors_allocated(&reader->errors, malloc(sizeof defaults));
    if (reader->config)
        *reader->config = defaults;
    return reader->config;
}

static void complete(struct reader *reader)
{
    struct config *config = reader->config;

    if (reader->draft_count == 0) {
        errors_add(&reader->errors, (struct place){.file = reader->file, .line = 1},
                   "no endpoints; add some, as in "
                   "endpoints = ( { listen = \"127.0.0.1:7007\"; echo = true; } );");
        return;
    }
    config->io_written = config->io;
    io_fill_defaults(&config->io);
    config->endpoints = calloc(reader->draft_count, sizeof(struct endpoint_config *));
    if (!errors_allocated(&reader->errors, config->endpoints))
        return;
    config->endpoint_count = reader->draft_count;
    for (size_t i = 0; i < reader->draft_count; i++)
        config->endpoints[i] = endpoint_config_hold(reader->drafts[i].endpoint);
}

static int finish(struct reader *reader, struct config **config, char **errors)
{
    service_default_control(reader);
    validate_conflicts(reader);
    reader->config->warnings = reader->warnings.text;
    reader->errors.out_of_memory |= reader->warnings.out_of_memory;
    if (reader->errors.count == 0 && !reader->errors.out_of_memory)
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
    pem_forget_files(reader);
    list_files_forget(reader);
    endpoint_config_release(reader->defaults.endpoint);
    X509_STORE_free(reader->system_cas);

    if (reader->errors.out_of_memory) {
        config_free(reader->config);
        free(reader->errors.text);
        return -ENOMEM;
    }
    if (reader->errors.count > 0) {
        config_free(reader->config);
        *errors = reader->errors.text;
        return -EINVAL;
    }
    *config = reader->config;
    return 0;
}

int config_load(const char *path, struct config **config, char **errors,
                enum log_format *log_format)
{
    struct reader reader;
    size_t length;

    if (!begin(&reader, path))
        return -ENOMEM;
    char *text = file_read(&reader, path, NULL, &length);
    if (text)
        file_parse(&reader, path, text, length, keys_main);
    free(text);
    *log_format = reader.config->log_format;
    return finish(&reader, config, errors);
}

int config_parse(const char *path, const char *text, size_t length, struct config **config,
                 char **errors)
{
    struct reader reader;

    if (!begin(&reader, path))
        return -ENOMEM;
    if (length > (size_t)BOUND_TEXT_MIB << 20) {
        errors_add(&reader.errors, (struct place){.file = path},
                   "the configuration is too large; keep it within %d MiB", BOUND_TEXT_MIB);
    } else {
        reader.files.bytes = length;
        file_parse(&reader, path, text, length, keys_main);
    }
    return finish(&reader, config, errors);
}

int config_from_arguments(const struct config_arguments *arguments, struct config **config,
                          char **errors)
{
    struct reader reader;
    config_t tree;

    /* As a file name this has no slash, so relative paths start at the working directory. */
    if (!begin(&reader, "command line"))
        return -ENOMEM;
    config_init(&tree);
    if (arguments_add(config_root_setting(&tree), arguments))
        schema_read(&reader, keys_main, config_root_setting(&tree), reader.config);
    else
        reader.errors.out_of_memory = true;
    config_destroy(&tree);
    return finish(&reader, config, errors);
}
