/* The answer to `arknetctl status`. */
#pragma once

#include "admin/daemon_info.h"
#include "admin/report.h"

/* From any thread. Returns NULL when out of memory. */
struct report *status_report(const struct daemon_info *info);
