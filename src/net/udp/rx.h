/* Receives datagrams in batches, from any number of sockets, into buffers that it owns. */
#pragma once

#include "net/udp/datagram.h"

struct udp_message {
    struct datagram_run run;
    union ip peer;
    union ip local; /* without a port; AF_UNSPEC unless the socket reports destinations */
    bool to_group;  /* sent to a broadcast or multicast address; `local` is where to answer from */
    bool truncated;
    uint16_t local_port; /* 0 unless the socket reports it */
    uint32_t overflows;  /* how often the socket's buffer has been full, ever */
};

struct udp_rx;

/* What the receiver remembers of one socket, whose readiness is level-triggered. Starts zeroed. */
struct udp_rx_hint {
    uint8_t singles; /* receives to go before a batch is tried again */
};

/* Returns NULL when out of memory. The buffers take up memory only once they are used. */
struct udp_rx *udp_rx_create(void);
void udp_rx_destroy(struct udp_rx *udp_rx);

/* Whether udp_rx_clear should come before the next receive. */
bool udp_rx_is_full(const struct udp_rx *udp_rx);

/*
 * Returns the number of messages, which stay valid until udp_rx_clear, or a negative errno. On a
 * connected socket that may be an ICMP error, which the call has then consumed.
 */
int udp_rx_receive(struct udp_rx *udp_rx, int fd, struct udp_rx_hint *rx_hint,
                   const struct udp_message **messages);

void udp_rx_clear(struct udp_rx *udp_rx);

/* The overflows of the message's socket since `seen`, which is brought up to date. */
uint32_t udp_rx_new_overflows(uint32_t *seen, const struct udp_message *message);
