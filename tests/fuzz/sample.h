#pragma once

#include "upgrade/wire.h"

#define SAMPLE_BLOCK "127.65.0.0/16"

enum {
    SAMPLE_SESSIONS = 8 /* whose ids count from 1 */
};

/* A state for fixture_open with every kind of record that it loads. Clear it after use. */
struct wire_message sample_state(void);
