/* The monotonic clock, for any thread. On a lane, lane_now_ms is cheaper. */
#pragma once

#include <uv.h>

static inline uint64_t clock_now_ms(void)
{
    return uv_hrtime() / 1000000;
}
