/* Readers for the types of value. On failure each reports the error and leaves its output. */
#pragma once

#include "config/reader/reader.h"

#define VALUE_NAME_TOO_LONG "the name is too long; use at most 253 characters"
#define VALUE_NOT_UNICAST "a multicast or broadcast address; give the address of one host"

key_read_fn value_boolean;  /* bool */
key_read_fn value_count;    /* unsigned, from key->min to key->max */
key_read_fn value_duration; /* uint64_t, in milliseconds; never 0 if key->min is 1 */
key_read_fn value_keyword;  /* an enum: the index in key->keywords */
key_read_fn value_hosts;    /* struct ip_list: up to `max` unicast addresses with no port, sorted */
key_read_fn value_name;     /* char *, owned: printable text */
key_read_fn value_interface; /* char[IFNAMSIZ] */
key_read_fn value_group;     /* the struct of key->members */
key_read_fn value_setting;   /* const config_setting_t *, to be read with the rest of its group */

/* Reports that `setting` is not what `wanted` describes. Returns false. */
bool value_mismatch(struct reader *reader, const config_setting_t *setting, const char *wanted);

/* The string, or NULL after value_mismatch. */
const char *value_string(struct reader *reader, const config_setting_t *setting,
                         const char *wanted);

/* Any kind of address. A unix path becomes absolute. */
bool value_address(struct reader *reader, const config_setting_t *setting, struct address *address);

/* The same, unless `refuse` gives a reason against the address. */
bool value_address_unless(struct reader *reader, const config_setting_t *setting,
                          const char *(*refuse)(const struct address *), struct address *address);

/* The same as value_address, for `text` in place of the setting's value. */
bool value_parse_address(struct reader *reader, const config_setting_t *setting, const char *text,
                         struct address *address);

/* A single value counts as a list of one. */
unsigned value_length(const config_setting_t *setting);
const config_setting_t *value_element(const config_setting_t *setting, unsigned index);

/* Why a client could not send `text` as a server name, or NULL. */
const char *value_refuse_server_name(const char *text);
