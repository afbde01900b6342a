/* Readers for the types of value. On failure each reports the problem and leaves its output. */
#pragma once

#include "config/keys.h"

key_read_fn value_boolean;  /* bool */
key_read_fn value_count;    /* unsigned, from key->min to key->max */
key_read_fn value_duration; /* uint64_t, in milliseconds */
key_read_fn value_keyword;  /* an enum: the index in key->keywords */
key_read_fn value_host;     /* union ip, with no port */
key_read_fn value_group;    /* the struct of key->members */

/* Reports that `setting` is not what `wanted` describes. Returns false. */
bool value_mismatch(struct reader *reader, const config_setting_t *setting, const char *wanted);

/* The string, or NULL after value_mismatch. */
const char *value_string(struct reader *reader, const config_setting_t *setting,
                         const char *wanted);

/* Any kind of address. A unix path becomes absolute. */
bool value_address(struct reader *reader, const config_setting_t *setting, struct address *address);

/* The same, for `text` in place of the setting's value. */
bool value_parse_address(struct reader *reader, const config_setting_t *setting, const char *text,
                         struct address *address);

/* A single value counts as a list of one. */
unsigned value_length(const config_setting_t *setting);
const config_setting_t *value_element(const config_setting_t *setting, unsigned index);
