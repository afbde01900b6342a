/* Turns a command line into the settings that a file would hold, to pass the same checks. */
#pragma once

#include "config/load/load.h"

#include <libconfig.h>

/* Returns false when out of memory. */
bool arguments_add(config_setting_t *root, const struct config_arguments *arguments);
