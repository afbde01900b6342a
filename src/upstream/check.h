/* Checks every address of one upstream, over and over. Use it on its lane only. */
#pragma once

#include "net/tls/handshake.h"
#include "runtime/coroutine.h"
#include "upstream/upstream.h"

/* The owner sets the first five fields, and keeps what they point to until check_stop. */
struct check {
    struct lane *lane;
    struct fd_budget *budget;
    struct tls_quota *tls_quota;
    struct endpoint_config *config;
    struct upstream *upstream;

    struct coroutine coroutine;
    struct delay pause;
    uint64_t first_ms;
};

/* The first round is after `first_ms`. */
void check_start(struct check *check, uint64_t first_ms);

void check_stop(struct check *check);
