/* Which endpoints of a server get their checks and look-ups. For lane 0. */
#pragma once

#include "server/server.h"
#include "upstream/monitor/monitor.h"

/* A monitor of every configured endpoint, still idle, or NULL with the cause in `error_text`. */
struct monitor *monitoring_create(struct server *server, const struct config *config,
                                  const struct endpoint_table *table,
                                  struct error_text *error_text);

/* Destroys the server's monitor, and gives it this one, which may be NULL. */
void monitoring_replace(struct server *server, struct monitor *monitor);

/*
 * For a predecessor: goes on only with the endpoints whose sessions depend on health. Out of
 * memory, it changes nothing.
 */
void monitoring_narrow(struct server *server);
