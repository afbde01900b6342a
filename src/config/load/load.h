/* Turns a file or a command line into a configuration. Any thread may load one. */
#pragma once

#include "config/config.h"

/* The one endpoint of a command line. */
struct config_arguments {
    const char *listen;
    const char **forward;
    size_t forward_count; /* 0 means echo */
    bool udp;             /* UDP instead of TCP */
    const char *metrics;  /* or NULL */
};

/*
 * Both return 0 with `config` to free, -ENOMEM, or -EINVAL with every error found in
 * `errors`: escaped lines that each end in a newline, for the caller to free.
 * `log_format` is set even then, to what the file asks for as far as it could be read.
 */
int config_load(const char *path, struct config **config, char **errors,
                enum log_format *log_format);
int config_from_arguments(const struct config_arguments *arguments, struct config **config,
                          char **errors);

/* The same as config_load, as if the file at `path` held these bytes. */
int config_parse(const char *path, const char *text, size_t length, struct config **config,
                 char **errors);
