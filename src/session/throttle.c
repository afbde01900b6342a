#include "session/throttle.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    /* Credit that is not used in this time goes back, so that sessions cannot hoard it. */
    CREDIT_MS = 50,
    /* The datagram that began a wait is lost, and the next may be slow to come. */
    DATAGRAM_CREDIT_MS = 1000,
    /* A long wait looks this often whether a reload has changed the caps. */
    LOOK_MS = 500,
    /* With less credit, the socket is asked what it holds, so that no short message is split. */
    AMPLE_BYTES = 16 << 10,
};

struct meter {
    struct throttle *throttle;
    const struct cap *caps; /* by scope */
    struct timer timer;     /* for the wait, or else for the credit */
    size_t credit;
    size_t turn_size; /* of the last booking, or 0 after a pause */
    unsigned scopes;  /* that have the booking so far */
    bool is_waiting;
    int64_t due_ns;
    int64_t fair_ns; /* up to when it has had its fair share, and so cannot overtake */
};

struct throttle {
    struct session *session;
    struct client_caps caps;
    struct bucket buckets[2];
    struct meter meters[2];
};

static struct lane *lane_of(const struct meter *meter)
{
    return session_lane(meter->throttle->session);
}

static int64_t now_ns_of(const struct meter *meter)
{
    return (int64_t)lane_now_ms(lane_of(meter)) * MILLISECOND_NS;
}

static struct bandwidth *bandwidth_of(const struct throttle *throttle)
{
    return session_endpoint(throttle->session)->bandwidth;
}

static bool is_outdated(const struct throttle *throttle)
{
    return throttle->caps.generation != bandwidth_of(throttle)->generation;
}

/* Gives up the credit and the booking. Buckets forget by themselves when the caps change. */
static void reset(struct meter *meter)
{
    for (unsigned scope = 0; scope < BANDWIDTH_SCOPES && !is_outdated(meter->throttle); scope++) {
        bool is_booked = meter->is_waiting && scope < meter->scopes;

        if (meter->caps[scope].rate > 0)
            cap_refund(meter->caps[scope], meter->credit + (is_booked ? meter->turn_size : 0));
    }
    timer_cancel(lane_of(meter), &meter->timer);
    meter->credit = 0;
    meter->turn_size = 0;
    meter->is_waiting = false;
}

static void on_credit_expired(struct timer *timer)
{
    reset(CONTAINER_OF(timer, struct meter, timer));
}

/*
 * Returns how long the booking waits at this cap. Those who wait get one quantum in each round, so
 * a session that sends less than that may overtake them.
 */
static int64_t book_with(struct meter *meter, enum bandwidth_scope scope, int64_t now_ns)
{
    struct cap cap = meter->caps[scope];
    int64_t wait_ns = cap.rate > 0 ? cap_book(cap, meter->turn_size, now_ns) : 0;

    if (wait_ns == 0 || scope == BANDWIDTH_SESSION)
        return wait_ns;

    size_t quantum = cap_quantum(cap, now_ns);
    int64_t round_ns = wait_ns + cap_time_ns(cap, quantum);
    int64_t share_ns = (int64_t)((double)round_ns * (double)meter->turn_size / (double)quantum);

    if (meter->fair_ns > now_ns || !cap_may_overtake(cap, now_ns)) {
        meter->fair_ns = now_ns + wait_ns + share_ns;
        return wait_ns;
    }
    cap_overtake(cap, meter->turn_size, now_ns);
    meter->fair_ns = MAX(meter->fair_ns, now_ns - round_ns) + share_ns;
    return 0;
}

static void on_due(struct timer *timer);

/* Takes the booking as far as it goes. Returns whether it has become credit. */
static bool proceed(struct meter *meter)
{
    int64_t now_ns = now_ns_of(meter);
    bool has_dropped =
        meter->is_waiting && meter->throttle->session->kind->protocol == PROTOCOL_UDP;

    while (meter->due_ns <= now_ns && meter->scopes < BANDWIDTH_SCOPES)
        meter->due_ns = now_ns + book_with(meter, meter->scopes++, now_ns);
    meter->is_waiting = meter->due_ns > now_ns;
    if (meter->is_waiting) {
        uint64_t wait_ms = (uint64_t)((meter->due_ns - now_ns) / MILLISECOND_NS);
        timer_start(lane_of(meter), &meter->timer, MIN(wait_ms, LOOK_MS), on_due);
        return false;
    }
    meter->credit += meter->turn_size;
    timer_start(lane_of(meter), &meter->timer, has_dropped ? DATAGRAM_CREDIT_MS : CREDIT_MS,
                on_credit_expired);
    return true;
}

static void on_due(struct timer *timer)
{
    struct meter *meter = CONTAINER_OF(timer, struct meter, timer);
    struct session *session = meter->throttle->session;

    if (is_outdated(meter->throttle))
        reset(meter);
    else if (!proceed(meter))
        return;
    if (session->kind->resume)
        session->kind->resume(session);
}

/*
 * Books a turn for the bytes that are `wanted`, and for no fewer than `least`. A session that keeps
 * using up its turns books ahead, since a socket's buffer may hold much less than a quantum.
 */
static bool book(struct meter *meter, size_t wanted, size_t least)
{
    size_t size = wanted + meter->turn_size + meter->turn_size / 2;

    for (unsigned scope = 0; scope < BANDWIDTH_SCOPES; scope++) {
        size_t quantum =
            meter->caps[scope].rate > 0 ? cap_quantum(meter->caps[scope], now_ns_of(meter)) : size;
        size = MIN(size, quantum);
    }
    meter->turn_size = MAX(size, least);
    meter->scopes = 0;
    meter->due_ns = 0;
    return proceed(meter);
}

size_t meter_allowance(struct meter *meter, const struct stream *source)
{
    if (meter->is_waiting)
        return 0;
    if (meter->turn_size > 0 && meter->credit >= MIN(meter->turn_size, AMPLE_BYTES))
        return meter->credit;

    size_t unread = stream_count_unread(source);
    if (unread > meter->credit && !book(meter, unread - meter->credit, 1))
        return 0;
    /* With one byte to spare, the read finds the socket empty, or finds the end, without a wait. */
    return meter->credit + (unread <= meter->credit);
}

void meter_spend(struct meter *meter, size_t size)
{
    meter->credit -= MIN(size, meter->credit);
}

size_t meter_take_datagrams(struct meter *meter, const struct datagram_run *run)
{
    size_t taken = 0;

    for (; taken < datagram_run_count(run) && !meter->is_waiting; taken++) {
        size_t size = datagram_run_at(run, taken).size;
        size_t rest = run->size - taken * run->segment;

        if (size > meter->credit && !book(meter, rest - meter->credit, size - meter->credit))
            break;
        meter->credit -= size;
    }
    return taken;
}

static struct throttle *create(struct session *session)
{
    struct throttle *throttle = calloc(1, sizeof *throttle);

    if (!throttle)
        return NULL;
    throttle->session = session;
    for (unsigned side = 0; side < 2; side++)
        throttle->meters[side] =
            (struct meter){.throttle = throttle, .caps = throttle->caps.of[side]};
    return throttle;
}

struct meter *throttle_meter(struct session *session, enum side side)
{
    if (!session->throttle && !(session->throttle = create(session)))
        return NULL;

    struct throttle *throttle = session->throttle;
    if (!is_outdated(throttle))
        return &throttle->meters[side];

    /* A wait keeps its timer, which resumes the session, but its booking is void. */
    for (struct meter *meter = throttle->meters; meter < throttle->meters + 2; meter++) {
        meter->credit = meter->turn_size = 0;
        meter->due_ns = meter->fair_ns = 0;
        meter->scopes = BANDWIDTH_SCOPES;
    }
    return bandwidth_enter(bandwidth_of(throttle), &session->client, throttle->buckets,
                           lane_now_ms(session_lane(session)), &throttle->caps)
               ? &throttle->meters[side]
               : NULL;
}

bool throttle_is_waiting(const struct session *session, enum side side)
{
    return session->throttle && session->throttle->meters[side].is_waiting;
}

void throttle_clear(struct session *session)
{
    struct throttle *throttle = session->throttle;

    if (!throttle)
        return;
    reset(&throttle->meters[SIDE_CLIENT]);
    reset(&throttle->meters[SIDE_UPSTREAM]);
    bandwidth_leave(bandwidth_of(throttle), &throttle->caps, lane_now_ms(session_lane(session)));
    free(throttle);
    session->throttle = NULL;
}
