/* The table of keys: every name that a file may hold, and how its value is read. */
#pragma once

#include "config/reader.h"

/* Stores the setting's value in `field` and returns true, or reports why not. */
typedef bool key_read_fn(struct reader *reader, const struct key *key,
                         const config_setting_t *setting, void *field);

/* A table ends with a key that has no name. */
struct key {
    const char *name;
    key_read_fn *read; /* its type */
    size_t offset;     /* of the field in the table's struct; 0 also gives the whole struct */
    unsigned min;      /* value_count, value_duration and blocks_read */
    unsigned max;
    const char *const *keywords; /* value_keyword; ends with NULL */
    const struct key *members;   /* value_group, and others that read groups */
};

extern const struct key keys_main[];     /* struct config */
extern const struct key keys_included[]; /* struct config */
extern const struct key keys_endpoint[]; /* struct endpoint_config */
extern const struct key keys_upstream[]; /* struct upstream_config */

/* By enum config_model and enum config_balance. */
extern const char *const keys_models[];
extern const char *const keys_balances[];

/* Reads every member of `group` into `target`. Returns whether all were right. */
bool keys_read(struct reader *reader, const struct key *keys, const config_setting_t *group,
               void *target);
