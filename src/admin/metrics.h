/* The counters in Prometheus's text format. */
#pragma once

#include "admin/daemon_info.h"

/* From any thread. Returns text for the caller to free, or NULL when out of memory. */
char *metrics_render(const struct daemon_info *info);
