#include "server/limits/bucket.h"

#include <sys/param.h>

#define SECOND_NS (1000 * MILLISECOND_NS)
/* What an unused cap saves up. It also makes up for timers that are late. */
#define BURST_NS (100 * MILLISECOND_NS)
/* Beyond this wait, turns shrink, so that the wait grows only as the root of the waiters. */
#define SHORT_WAIT_NS (100 * MILLISECOND_NS)
#define TURN_NS (10 * MILLISECOND_NS)

enum {
    /* A turn fills a packet, unless the cap allows fewer packets a second than this. */
    PACKET_BYTES = 1400,
    TURNS_A_SECOND_MIN = 20,
};

void bucket_renew(struct bucket *bucket, unsigned generation)
{
    unsigned before = bucket->generation;

    if (before < generation &&
        atomic_compare_exchange_strong(&bucket->generation, &before, generation)) {
        bucket->booked_ns = 0;
        bucket->overtaken_ns = 0;
    }
}

bool bucket_is_full(const struct bucket *bucket, int64_t now_ns)
{
    return bucket->booked_ns <= now_ns - BURST_NS && bucket->overtaken_ns <= now_ns - BURST_NS;
}

int64_t cap_time_ns(struct cap cap, size_t size)
{
    return (int64_t)(((uint64_t)size * SECOND_NS + cap.rate / 2) / cap.rate);
}

size_t cap_quantum(struct cap cap, int64_t now_ns)
{
    int64_t wait_ns = cap.bucket->booked_ns - now_ns;
    uint64_t turn_ns = (uint64_t)(TURN_NS * SHORT_WAIT_NS / MAX(wait_ns, SHORT_WAIT_NS));

    return (size_t)MAX(cap.rate * turn_ns / SECOND_NS,
                       MIN(cap.rate / TURNS_A_SECOND_MIN, PACKET_BYTES));
}

/* Returns the time from which the booking runs. */
static int64_t append(_Atomic int64_t *end_ns, int64_t length_ns, int64_t now_ns)
{
    int64_t before = *end_ns;
    int64_t from_ns;

    do
        from_ns = MAX(before, now_ns - BURST_NS);
    while (!atomic_compare_exchange_weak(end_ns, &before, from_ns + length_ns));
    return from_ns;
}

int64_t cap_book(struct cap cap, size_t size, int64_t now_ns)
{
    int64_t from_ns = append(&cap.bucket->booked_ns, cap_time_ns(cap, size), now_ns);

    return MAX(from_ns - now_ns, 0);
}

void cap_refund(struct cap cap, size_t size)
{
    cap.bucket->booked_ns -= cap_time_ns(cap, size);
}

void cap_overtake(struct cap cap, size_t size, int64_t now_ns)
{
    append(&cap.bucket->overtaken_ns, 2 * cap_time_ns(cap, size), now_ns);
}
