/* The include key: files that add endpoints. */
#pragma once

#include "config/sections/keys.h"

key_read_fn include_read;
