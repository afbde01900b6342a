/* Ways to show the reply to `blocks`. */
#pragma once

#include "ctl/view.h"

view view_blocks;
view view_blocked_sources;
