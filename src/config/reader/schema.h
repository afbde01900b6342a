/* What a configuration may hold: how a key is described and read, and how large things may be. */
#pragma once

#include <libconfig.h>
#include <stdbool.h>
#include <stddef.h>

struct key;
struct reader;

/* Stores the setting's value in `field` and returns true, or reports why not. */
typedef bool key_read_fn(struct reader *reader, const struct key *key,
                         const config_setting_t *setting, void *field);

/* A table ends with a key that has no name. The `members` of that one belong to the table too. */
struct key {
    const char *name;
    key_read_fn *read; /* its type */
    size_t offset;     /* of the field in the table's struct; 0 also gives the whole struct */
    unsigned min;      /* value_count, value_duration and sources_read */
    unsigned max;
    const char *const *keywords; /* value_keyword; ends with NULL */
    const struct key *members;   /* value_group, and others that read groups */
    size_t size;                 /* of the field, if `false` turns the key off */
    bool parts_upstreams;        /* a route that sets it has upstreams of its own */
};

/* Where the keys of a table belong, for the message about one that is in the wrong group. */
struct key_section {
    const struct key *keys; /* NULL ends a list */
    const char *where;
};

/* Reads every member of `group` into `target`. Returns whether all were right. */
bool schema_read(struct reader *reader, const struct key *keys, const config_setting_t *group,
                 void *target);

/* arknetd.conf(5) lists these. */
enum {
    BOUND_TEXT_MIB = 16,    /* all files together */
    BOUND_VALUES = 1000000, /* in one file */
    BOUND_DEPTH = 16,
    BOUND_GROUP_KEYS = 64, /* libconfig takes quadratic time over a group */
    BOUND_KEY_BYTES = 64,
    BOUND_STRING_BYTES = 4096,
    BOUND_PATTERNS = 256,
    BOUND_FILES = 20000,
    BOUND_LIST_MIB = 128,         /* all list files together */
    BOUND_LIST_ENTRIES = 4000000, /* likewise */
    BOUND_LIST_FILES = 256,       /* in one list of sources */
    BOUND_PIPE_WAIT_S = 5,
    BOUND_ENDPOINTS = 50000,
    BOUND_SOCKETS = 300000,
    BOUND_SOURCES = 256,
    BOUND_REPLIES = 65535,
    BOUND_UPSTREAMS = 256,      /* in one `forward` */
    BOUND_ROUTES = 50000,       /* in one endpoint */
    BOUND_CERTIFICATES = 10000, /* in one endpoint */
    BOUND_START_BYTES = 255,
    BOUND_PROTOCOLS = 32, /* in one `alpn` */
    BOUND_PEM_MIB = 4,    /* one file */
    BOUND_WEIGHT = 1000,
    BOUND_QUEUE = 1000000,
    BOUND_CHECK_BYTES = 1024,
    BOUND_CHECK_STEPS = 16,
    BOUND_CHECK_STREAK = 1000, /* rise and fall */
    BOUND_NAMESERVERS = 8,
    BOUND_NAME_BYTES = 128,
    BOUND_LANES = 256, /* libuv aborts once a descriptor is in over 500 nested epolls */
    BOUND_THREADS = 256,
    BOUND_SESSIONS = 100000000,
    BOUND_RATE = 10000000, /* a second */
    BOUND_DURATION_DAYS = 365,
    BOUND_ERRORS = 100,
};
