/*
 * The messages between a daemon and its successor: values, and the descriptors that go with them.
 * A failure sticks, so that it can be looked for once, at the end. docs/state-format.md has the
 * encoding.
 */
#pragma once

#include "base/ip.h"
#include "base/queue.h"

#include <sys/param.h>

#define HANDOVER_VARIABLE "ARKNETD_HANDOVER"
#define HANDOVER_FD 3

enum {
    STATE_FORMAT_OLDEST = 1, /* that is read */
    STATE_FORMAT = 2,
    VERSION_BYTES = 64,
};

/* These never change their numbers. */
enum record_kind {
    RECORD_BINDING = 1,
    RECORD_LISTENER = 2,
    RECORD_ENDPOINT = 3,
    RECORD_TCP = 4,
    RECORD_UDP = 5,
    RECORD_DAEMON = 6,
    RECORD_PREDECESSOR = 7,
    RECORD_FORMAT = 8,
    RECORD_SETUP = 9,
    RECORD_SRV = 10,
    RECORD_QUIC = 11,
    RECORD_HELD = 12,
    RECORD_BLOCK = 13,
};

enum message_type {
    MESSAGE_HELLO = 1,
    MESSAGE_LISTENERS = 2,
    MESSAGE_PREPARED = 3,
    MESSAGE_STATE = 4,
    MESSAGE_COMMIT = 5,
    MESSAGE_FAILED = 6,
};

/* A zeroed message is empty. */
struct wire_message {
    struct queue bytes;
    struct queue fds; /* of int */
    bool failed;      /* out of memory while packing; malformed while unpacking */
};

/* A message, or one record of it, being read. After a failure, every value is zero or empty. */
struct wire_reader {
    struct wire_message *message;
    const char *at;
    const char *end;
};

static inline size_t wire_fd_count(const struct wire_message *message)
{
    return queue_size(&message->fds) / sizeof(int);
}

static inline int *wire_fds(const struct wire_message *message)
{
    return (int *)(void *)message->fds.bytes;
}

/* Closes no descriptor. */
void wire_clear(struct wire_message *message);

void pack_number(struct wire_message *message, uint64_t number);
void pack_bytes(struct wire_message *message, const void *bytes, size_t size);
void pack_text(struct wire_message *message, const char *text); /* NULL is packed as empty */
void pack_ip(struct wire_message *message, const union ip *ip);
void pack_fd(struct wire_message *message, int fd); /* takes -1 */

/* Returns what pack_record_end needs. */
size_t pack_record(struct wire_message *message, unsigned kind);
void pack_record_end(struct wire_message *message, size_t start);

struct wire_reader unpack(struct wire_message *message);
uint64_t unpack_number(struct wire_reader *from, uint64_t max);

/* Both point into the message. */
const char *unpack_bytes(struct wire_reader *from, size_t *size);
const char *unpack_text(struct wire_reader *from);

union ip unpack_ip(struct wire_reader *from);

/* Each descriptor can be taken once. Returns -1 for none. */
int unpack_fd(struct wire_reader *from);

/* Moves on to the next record of this kind, and returns whether there is one. */
bool unpack_record(struct wire_reader *from, unsigned kind, struct wire_reader *record);

static inline bool unpack_flag(struct wire_reader *from)
{
    return unpack_number(from, 1);
}

/* Reads an age, and returns the time at which it began. */
static inline uint64_t unpack_moment(struct wire_reader *record, uint64_t now_ms)
{
    uint64_t ago_ms = unpack_number(record, UINT64_MAX);

    return now_ms - MIN(ago_ms, now_ms);
}

/* Marks the message as malformed unless `sound`. Returns whether all has been sound so far. */
static inline bool unpack_expect(struct wire_reader *from, bool sound)
{
    from->message->failed |= !sound;
    return !from->message->failed;
}

/* From now on, a call fails with -ETIMEDOUT once the other side has done nothing for so long. */
void wire_set_timeout(int fd, unsigned seconds);

/* Returns 0 or a negative errno. An empty message arrives whole or not at all. */
int wire_send(int fd, unsigned type, const struct wire_message *message);

/*
 * Fills an empty message, and returns its type. Or a negative errno: -EPIPE at the end of the
 * stream, -EBADMSG for what is no message, -EMFILE when the descriptors do not fit. An empty
 * message needs no memory, so one that was sent cannot be lost for lack of it.
 */
int wire_receive(int fd, struct wire_message *message);
