/*
 * A token bucket for one direction, kept as the time up to which its bandwidth is booked. Bookings
 * come due in the order in which they were made, on whatever lanes, so those who wait take turns.
 * For any thread; it takes no lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MILLISECOND_NS INT64_C(1000000)

/* A zeroed bucket is full. */
struct bucket {
    _Atomic int64_t booked_ns;
    _Atomic int64_t overtaken_ns; /* the same, for the bytes that did not wait for their turn */
    atomic_uint generation;       /* of the caps under which it was booked */
};

struct cap {
    struct bucket *bucket;
    uint64_t rate; /* in bytes a second; 0 for no cap */
};

/* Forgets the bookings, if they are from an earlier generation of caps. */
void bucket_renew(struct bucket *bucket, unsigned generation);

/* Whether a zeroed bucket would allow no more than this one. */
bool bucket_is_full(const struct bucket *bucket, int64_t now_ns);

/* How long these bytes take at the cap's rate. */
int64_t cap_time_ns(struct cap cap, size_t size);

/* The most to book for one turn. Turns become shorter as the wait grows. */
size_t cap_quantum(struct cap cap, int64_t now_ns);

/* Returns how long the booking has to wait, or 0. It may be larger than the bucket. */
int64_t cap_book(struct cap cap, size_t size, int64_t now_ns);

/* Gives back what was booked and not used. */
void cap_refund(struct cap cap, size_t size);

static inline bool cap_has_room(struct cap cap, int64_t now_ns)
{
    return cap.bucket->booked_ns <= now_ns;
}

/* Up to half of the rate may pass before its turn. It is booked all the same, and delays others. */
static inline bool cap_may_overtake(struct cap cap, int64_t now_ns)
{
    return cap.bucket->overtaken_ns <= now_ns;
}

void cap_overtake(struct cap cap, size_t size, int64_t now_ns);
