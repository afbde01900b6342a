/*
 * Values packed for another process, and the descriptors that go with them. A failure sticks, so
 * that it can be looked for once, at the end. docs/state-format.md has the encoding.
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
