/* Upstreams that are never connected to, for the suites of this folder. */
#pragma once

#include "upstream/upstream.h"

enum {
    RETRY_AFTER_MS = 10000
};

/* From an address as the file has it. It also quiets the log. */
struct upstream *upstream_from_text(const char *text);

/* Gives it the IP addresses of a list with spaces, and returns whether that is a change. */
bool resolve_to(struct upstream *upstream, const char *hosts);

/* As a failed connect at that time would. `host` is NULL for an upstream that has no name. */
void take_down(struct upstream *upstream, const char *host, uint64_t now_ms);

/* Gives each of its addresses a first verdict, which is a pass. */
void pass_first_checks(struct upstream *upstream);
