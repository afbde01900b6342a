/*
 * The messages between a daemon and its successor: values, and the descriptors that go with them.
 * A failure sticks, so that it can be looked for once, at the end. docs/state-format.md has the
 * encoding.
 */
#pragma once

#include "base/ip.h"
#include "base/queue.h"

/* A zeroed parcel is empty. */
struct parcel {
    struct queue bytes;
    struct queue fds; /* of int */
    bool failed;      /* out of memory while packing; malformed while unpacking */
};

/* A parcel, or one record of it, being read. After a failure, every value is zero or empty. */
struct unpacker {
    struct parcel *parcel;
    const char *at;
    const char *end;
};

static inline size_t parcel_fd_count(const struct parcel *parcel)
{
    return queue_size(&parcel->fds) / sizeof(int);
}

static inline int *parcel_fds(const struct parcel *parcel)
{
    return (int *)(void *)parcel->fds.bytes;
}

/* Closes no descriptor. */
void parcel_clear(struct parcel *parcel);

void pack_number(struct parcel *parcel, uint64_t number);
void pack_bytes(struct parcel *parcel, const void *bytes, size_t size);
void pack_text(struct parcel *parcel, const char *text); /* NULL is packed as empty */
void pack_ip(struct parcel *parcel, const union ip *ip);
void pack_fd(struct parcel *parcel, int fd); /* takes -1 */

/* Returns what pack_record_end needs. */
size_t pack_record(struct parcel *parcel, unsigned kind);
void pack_record_end(struct parcel *parcel, size_t start);

struct unpacker unpack(struct parcel *parcel);
uint64_t unpack_number(struct unpacker *from, uint64_t most);

/* Both point into the parcel. */
const char *unpack_bytes(struct unpacker *from, size_t *size);
const char *unpack_text(struct unpacker *from);

union ip unpack_ip(struct unpacker *from);

/* Each descriptor can be taken once. Returns -1 for none. */
int unpack_fd(struct unpacker *from);

/* Moves on to the next record of this kind, and returns whether there is one. */
bool unpack_record(struct unpacker *from, unsigned kind, struct unpacker *record);

static inline bool unpack_flag(struct unpacker *from)
{
    return unpack_number(from, 1);
}

/* Marks the parcel as malformed unless `sound`. Returns whether all has been sound so far. */
static inline bool unpack_expect(struct unpacker *from, bool sound)
{
    from->parcel->failed |= !sound;
    return !from->parcel->failed;
}

/* From now on, a call fails with -ETIMEDOUT once the other side has done nothing for so long. */
void courier_set_patience(int fd, unsigned seconds);

/* Returns 0 or a negative errno. An empty parcel arrives whole or not at all. */
int courier_send(int fd, unsigned type, const struct parcel *parcel);

/*
 * Fills an empty parcel, and returns its type. Or a negative errno: -EPIPE at the end of the
 * stream, -EBADMSG for what is no parcel, -EMFILE when the descriptors do not fit. An empty parcel
 * needs no memory, so one that was sent cannot be lost for lack of it.
 */
int courier_receive(int fd, struct parcel *parcel);

#define HANDOVER_VARIABLE "ARKNETD_HANDOVER"
#define HANDOVER_FD 3

enum {
    STATE_FORMAT = 1,
    VERSION_BYTES = 64,
};

/* Beside those of session/handover.h. */
enum {
    RECORD_DAEMON = 6,
    RECORD_PREDECESSOR = 7,
    RECORD_FORMAT = 8,
};

enum message {
    MESSAGE_HELLO = 1,
    MESSAGE_LISTENERS = 2,
    MESSAGE_PREPARED = 3,
    MESSAGE_STATE = 4,
    MESSAGE_COMMIT = 5,
    MESSAGE_FAILED = 6,
};
