/* What arknetd takes from the service manager, and what it reports there. */
#pragma once

#include "admin/daemon_info.h"
#include "runtime/timer.h"
#include "server/foreach.h"
#include "server/server.h"

/* Starts zeroed, and belongs to lane 0. */
struct pulse {
    const struct vitals *vitals;
    struct timer timer;
    struct tour tour;
    uint64_t period_ms; /* 0 while stopped */
    bool feeds_watchdog;
    char status[128]; /* as last sent */
};

/* Does nothing without a service manager. */
void pulse_start(struct pulse *pulse, const struct vitals *vitals);

/* Brings the next one forward, for news. */
void pulse_now(struct pulse *pulse);

void pulse_stop(struct pulse *pulse);

/* On lane 0, before the first configuration. One that cannot be used is logged and closed. */
void activation_inherit(struct server *server);
