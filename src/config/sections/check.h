/* The key check: how the health of upstreams is checked. */
#pragma once

#include "config/reader/reader.h"

/* The group as written, before its keys are weighed against each other. */
struct check_keys {
    struct check_config check;
    struct probe_config probe;
    struct probe_step step; /* `send` and `expect` */
};

key_read_fn health_read; /* struct check_config */

/* struct config_bytes. No message repeats the value, which may hold a password. */
key_read_fn health_read_text;
key_read_fn health_read_hex;

/* These take the whole struct probe_config. */
key_read_fn health_read_protocol;
key_read_fn health_read_steps;
key_read_fn health_read_http;
key_read_fn health_read_host;
key_read_fn health_read_status;
key_read_fn health_read_dns;
