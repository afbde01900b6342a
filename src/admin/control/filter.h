/* Which sessions and upstreams a command is about. */
#pragma once

#include "admin/control/control.h"
#include "base/cidr.h"
#include "session/session.h"

#include <jansson.h>

/* What is zero or NULL matches everything. */
struct filter {
    uint64_t id;
    struct endpoint_stats *endpoint; /* counted */
    char *upstream;                  /* as it was given */
    union ip address;                /* the same, if it is an IP address; its port may be 0 */
    struct cidr_set *clients;
};

/* Returns false after replying what is wrong with the request. Otherwise clear the filter. */
bool filter_read(struct filter *filter, struct control_client *client, const json_t *request);
void filter_clear(struct filter *filter);

/* On the session's lane. */
bool filter_matches(const struct filter *filter, const struct session *session);
