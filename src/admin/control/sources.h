/* The command behind `arknetctl top`: it watches for a second, and lists the busiest sources. */
#pragma once

#include "admin/control/control.h"

#include <jansson.h>

void sources_measure(struct control_client *client, const json_t *request);
