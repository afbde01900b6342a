/* The command line of arknet-bench. */
#pragma once

#include "base/address.h"

enum {
    TARGETS_MAX = 16
};

enum mode {
    MODE_TCP,
    MODE_UDP,
    MODE_BULK,
    MODE_CONNECT,
    MODE_IDLE,
    MODE_COUNT
};

struct options {
    enum mode mode;
    struct address targets[TARGETS_MAX]; /* ADDRESS_IP or ADDRESS_UNIX */
    unsigned target_count;
    uint64_t connections;
    uint64_t size;
    uint64_t depth;
    uint64_t places; /* for a client's messages in flight: the depth, or more at a fixed rate */
    uint64_t count;  /* for each target; UINT64_MAX for no limit */
    uint64_t duration_ns; /* the same */
    uint64_t rate;        /* messages a second; 0 for as fast as they return */
    uint64_t slice_ns;
    uint64_t timeout_ns;
    uint64_t interval_ns; /* 0 for no lines on the way */
    const char *echo;     /* where to be the upstream, or NULL */
    bool segment;
    bool dont_fragment;
    bool tls;
    char hello[4096];  /* the message of --hello */
    size_t hello_size; /* 0 without that */
    bool json;
};

extern const char *const mode_names[MODE_COUNT];

/* Returns -1 to go on, or else the exit status, having said all that there is to say. */
int options_parse(int argc, char **argv, struct options *options);

void options_clear(struct options *options);
