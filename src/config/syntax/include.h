/* The include key: files that add endpoints. */
#pragma once

#include "config/reader/reader.h"

key_read_fn include_read;
