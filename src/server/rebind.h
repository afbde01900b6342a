/* Turns the addresses of a configuration into bindings, keeping every one that is open already. */
#pragma once

#include "server/internal.h"
#include "server/roster.h"

/*
 * On lane 0, outside the `apply` tour. Sets what each binding wants and returns 0, or changes
 * nothing and returns a negative errno with a sentence in `problem`.
 */
int plan_bindings(struct server *server, const struct config *config, const struct roster *roster,
                  struct problem *problem);
