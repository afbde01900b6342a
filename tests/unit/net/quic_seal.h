/* Makes a client's Initial packets, for the unit tests and the fuzz target. */
#pragma once

#include "net/quic/packet.h"

enum {
    SEAL_OVERHEAD = 38
};

/* The destination id is that of the examples in the RFCs. Returns the size of the packet. */
size_t quic_seal(uint8_t *packet, uint32_t version, uint32_t number, const void *frames,
                 size_t size);
