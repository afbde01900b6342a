/* What the system lets this process have of descriptors and of local ports. */
#pragma once

#include <stdint.h>

#define DESCRIPTORS_REMEDY "raise the descriptor limit (LimitNOFILE, ulimit -n)"
#define PORTS_REMEDY "widen net.ipv4.ip_local_port_range"

/* Raises the soft descriptor limit to the hard one. Call it before there is a second thread. */
void descriptors_raise_limit(void);

/* The limit, less what is open now and a reserve for housekeeping. */
long descriptors_capacity(void);

/* The ports from which the kernel picks one for a socket that connects. */
struct port_range {
    uint16_t first;
    uint16_t last;
};

/* From any thread. It is at most a second old, and is every port if it was never readable. */
struct port_range local_port_range(void);
