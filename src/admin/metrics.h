/* The counters in Prometheus's text format. */
#pragma once

#include "admin/daemon_info.h"
#include "admin/report.h"

/* From any thread. Returns NULL when out of memory. */
struct report *metrics_report(const struct daemon_info *info);
