#pragma once

#include "upgrade/wire.h"

enum {
    SAMPLE_SESSIONS = 6 /* whose ids count from 1 */
};

/* A state for fixture_open with every kind of record that it loads. Clear it after use. */
struct wire_message sample_state(void);
