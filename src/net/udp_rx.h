/* Receives datagrams in batches, from any number of sockets, into buffers that it owns. */
#pragma once

#include "net/datagram.h"

struct arrival {
    struct datagram_run run;
    union ip peer;
    union ip local; /* without a port; AF_UNSPEC unless the socket reports destinations */
    bool to_group;  /* sent to a broadcast or multicast address; `local` is where to answer from */
    bool truncated;
    uint32_t overflows; /* how often the socket's buffer has been full, ever */
};

struct inbox;

/* What the inbox remembers of one socket, whose readiness is level-triggered. Starts zeroed. */
struct inbox_habit {
    uint8_t singles; /* receives to go before a batch is tried again */
};

/* Returns NULL when out of memory. The buffers take up memory only once they are used. */
struct inbox *inbox_create(void);
void inbox_destroy(struct inbox *inbox);

/* Whether inbox_clear should come before the next receive. */
bool inbox_is_full(const struct inbox *inbox);

/*
 * Returns the number of arrivals, which stay valid until inbox_clear, or a negative errno. On a
 * connected socket that may be an ICMP error, which the call has then consumed.
 */
int inbox_receive(struct inbox *inbox, int fd, struct inbox_habit *habit,
                  const struct arrival **arrivals);

void inbox_clear(struct inbox *inbox);

/* The overflows of the arrival's socket since `seen`, which is brought up to date. */
uint32_t inbox_new_overflows(uint32_t *seen, const struct arrival *arrival);
