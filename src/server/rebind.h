/* Turns the addresses of a configuration into bindings, keeping every one that is open already. */
#pragma once

#include "server/endpoint_table.h"
#include "server/server.h"

/*
 * On lane 0, outside the `apply` pass. Sets what each binding wants and returns 0, or changes
 * nothing and returns a negative errno with a sentence in `error_text`.
 */
int rebind_all(struct server *server, const struct config *config,
               const struct endpoint_table *table, struct error_text *error_text);
