/* The include key: files that add endpoints. */
#pragma once

#include "config/keys.h"

key_read_fn include_read;
