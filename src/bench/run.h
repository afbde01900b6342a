/*
 * One run, on one lane: every client makes a first round trip, and then the targets take turns.
 * A turn ends when its time is up and all that it sent has returned or been given up.
 */
#pragma once

#include "bench/histogram.h"
#include "bench/intervals.h"
#include "bench/options.h"
#include "bench/pattern.h"
#include "bench/tls.h"
#include "net/stream.h"
#include "net/udp/rx.h"
#include "net/udp/tx.h"

enum {
    /* A copy of a datagram is recognised among at least this many of its flow's latest. */
    RETURNED_HISTORY = 1024
};

/* A message on its way. */
struct message {
    uint64_t due_ns; /* from when its latency counts; 0 for a free place */
    uint64_t sent_ns;
    struct interval *interval; /* NULL unless it counts in one */
    uint32_t serial;
    bool is_unsent; /* the socket refused it; it keeps its place, so that no flow spins */
};

struct client {
    struct target *target;
    uint64_t index;
    uint64_t position; /* in the pattern, of its first byte */
    bool dead;
    uint64_t phase_issued;
    uint64_t in_flight;
    struct message *messages; /* one for each place */
    uint64_t progress_ns;     /* when a stream last received something */
    uint64_t round_trip_ns;   /* the last one that was measured, or 0 */
    struct stream stream;     /* a UDP flow uses only the watch */
    SSL *tls;
    struct udp_path path;
    struct udp_rx_hint rx_hint;
    uint64_t issued;  /* messages */
    uint64_t written; /* bytes */
    uint64_t read;

    /* Of a UDP flow. */
    size_t unsent; /* of the burst that is being sent */
    int send_error;
    uint64_t next_place;
    uint64_t expired; /* at a fixed rate, no serial up to this one is in flight */
    uint64_t highest_returned;
    uint8_t *returned; /* a bit for each of the latest serials */
};

/* How messages travel. */
struct carrier {
    /* A free place for the next message, or NULL while the client has to wait. */
    struct message *(*find_place)(struct client *client);
    /* Sends or queues the message in that place. It may fail the client. */
    void (*issue)(struct client *client, struct message *message);
    void (*flush)(struct client *client);
    void (*expire)(struct client *client, uint64_t before_ns);
};

extern const struct carrier stream_carrier;
extern const struct carrier datagram_carrier;

struct target {
    struct run *run;
    const struct address *address;
    struct client *clients;
    uint64_t alive;
    uint64_t issued;       /* while measuring; at a fixed rate, all that have fallen due */
    uint64_t scheduled_ns; /* the length of its turns so far, as planned */

    uint64_t elapsed_ns;
    uint64_t errors;
    struct tally tally;
    uint64_t reordered;
    uint64_t duplicated;
    char first_error[128];
    struct histogram latency;
};

enum phase {
    PHASE_WARMING,
    PHASE_HOLDING,
    PHASE_CHECKING, /* idle connections make their second round trip */
    PHASE_MEASURING,
};

/* The owner sets the first three fields, and zeroes the rest. */
struct run {
    const struct options *options;
    struct lane *lane;
    struct task *finished;
    struct pattern pattern;

    const struct carrier *carrier;
    struct target *targets;
    SSL_CTX *tls; /* NULL without --tls */
    struct udp_rx *udp_rx;
    struct udp_tx *udp_tx;
    char *buffer; /* of PATTERN_SPAN bytes */
    struct timer sweep;
    struct timer retry;
    struct timer hold;
    struct watch pace;
    uint64_t began_ns;
    struct intervals intervals;
    bool interrupted;

    /* The present turn. */
    enum phase phase;
    struct target *current;
    uint64_t in_flight;
    uint64_t next; /* the next client to start, while warming or checking */
    bool more_due;
    uint64_t origin_ns; /* when the target's schedule would have begun, had it had no breaks */
    uint64_t turn_began_ns;
    uint64_t turn_ends_ns;
    uint64_t last_reply_ns;
    struct task turn_over;
    bool turn_is_over;
};

/* Returns 0 or a negative errno. Call run_close in either case. */
int run_open(struct run *run);
void run_close(struct run *run);

/* On the lane. `finished` is posted when every socket is closed. */
void run_start(struct run *run);

/* On the lane: sends no more, and finishes once what was sent has settled. */
void run_interrupt(struct run *run);

/* Soon refills every client that has a message in flight. */
void run_retry(struct run *run);

/* The bytes that each UDP flow needs for `returned`. */
size_t datagram_history_bytes(const struct options *options);

/* Begins a message in a free place, or counts one that was due and will never be sent. */
void client_begin_message(struct client *client, struct message *place, uint64_t due_ns,
                          uint64_t now_ns);
void client_skip_message(struct client *client, uint64_t now_ns);

/* For carriers. After any of these, call client_refill. */
void client_completed(struct client *client, struct message *message, uint64_t now_ns);
void client_lost(struct client *client, struct message *message);

void client_note_error(struct client *client, const char *cause);
void client_failed(struct client *client, const char *cause);

/* Sends whatever the client may send now, and sees whether the turn is over. */
void client_refill(struct client *client, uint64_t now_ns);

/* Opens the client's socket and watches it. If not, the client has failed or will be refilled. */
bool client_connect(struct client *client, int type, uint32_t events, watch_ready *ready);
void client_disconnect(struct client *client);
