/* What upstream.c and health.c have in common. */
#pragma once

#include "upstream/upstream.h"

/* With the lock held. Returns NULL if the upstream does not have the address. */
struct host *upstream_find_host(const struct upstream *upstream, const union ip *ip);

/* With the lock held, after any change to the hosts: brings the atomic fields up to date. */
void upstream_summarise(struct upstream *upstream);

/* After a change that can let a queued client in. */
void upstream_unlock_and_serve(struct upstream *upstream);

/* Without the lock: runs `on_loss`, if there is one. */
void upstream_report_loss(const struct upstream *upstream);
