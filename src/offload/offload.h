/*
 * The program that forwards UDP in the kernel, and its rules. It knows nothing of sessions. Any
 * thread may use it, and an entry belongs to the thread that holds it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "offload/route.h"

enum {
    OFFLOAD_DESCRIPTORS = 10
}; /* that it holds, and one that it needs for a moment */

struct offload;

/* The rules of both directions of a session, each by the side that sends. Starts zeroed. */
struct offload_entry {
    struct offload_direction *directions; /* two, or NULL while it has no rules */
    struct offload_key keys[2];
    struct offload_hop hops[2]; /* to each side */
    /* Set these two before offload_add. */
    bool keep_tos;
    bool leaves_quic; /* of side 0 */
};

/* Removes the filters that dead daemons have left, as far as the privileges allow. */
void offload_remove_leftovers(void);

/* Returns NULL after logging the cause, and then says whether another try would be in vain. */
struct offload *offload_create(bool *is_impossible);

/* Removes the filters. Takes NULL. */
void offload_destroy(struct offload *offload);

/* Finds the ways to both sides, and attaches the program there. Returns OFFLOAD_ACTIVE if it can.
 */
enum offload_state offload_find_hops(struct offload *offload, const struct offload_side sides[2],
                                     uint64_t now_ms, struct offload_hop hops[2]);

/*
 * For an entry that has no rules. The program then counts its datagrams as passed, and forwards
 * none before offload_release. Returns false if the maps are full.
 */
bool offload_add(struct offload *offload, struct offload_entry *entry,
                 const struct offload_side sides[2], const struct offload_hop hops[2]);

/* Afterwards the program takes no more of its datagrams. `last` gets the final counts. */
void offload_remove(struct offload *offload, struct offload_entry *entry,
                    struct offload_direction last[2]);

/* A copy of the counts of one direction. */
struct offload_direction offload_read(const struct offload_entry *entry, unsigned side);

/* Lets the program forward that direction, unless it has passed more than `passed` by now. */
void offload_release(struct offload_entry *entry, unsigned side, uint64_t passed);
