/* The nameservers key. */
#pragma once

#include "config/sections/keys.h"

key_read_fn nameservers_read; /* takes the whole struct config */
