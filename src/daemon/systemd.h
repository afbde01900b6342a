/* What arknetd takes from the service manager, and what it reports there. */
#pragma once

#include "admin/daemon_info.h"
#include "runtime/timer.h"
#include "server/foreach.h"
#include "server/server.h"

/* Starts zeroed, and belongs to lane 0. */
struct notifier {
    const struct daemon_info *info;
    struct timer timer;
    struct foreach_lane foreach;
    uint64_t period_ms; /* 0 while stopped */
    bool feeds_watchdog;
    char status[128]; /* as last sent */
};

/* Does nothing without a service manager. */
void notifier_start(struct notifier *notifier, const struct daemon_info *info);

/* Brings the next one forward, after a change. */
void notifier_now(struct notifier *notifier);

void notifier_stop(struct notifier *notifier);

/* On lane 0, before the first configuration. One that cannot be used is logged and closed. */
void systemd_inherit_sockets(struct server *server);
