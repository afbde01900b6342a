/* How many clients the control socket and the HTTP server may each hold. */
#pragma once

#include <sys/param.h>
#include <unistd.h>

/*
 * Their descriptors come from the reserve that descriptors_capacity keeps from sessions, which is a
 * 16th of the limit. Each of the two gets a quarter of that, so neither can shut the other out.
 */
static inline unsigned client_limit(long wanted)
{
    return (unsigned)MIN(MAX(sysconf(_SC_OPEN_MAX) / 64, 2), wanted);
}
