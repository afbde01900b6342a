/*
 * Our tc filters. All filters of one process have one handle, and the process holds an abstract
 * socket that is named after it. Such a name is as wide as the network namespace and goes with its
 * process, so it tells whether a filter has been left behind.
 */
#pragma once

#include <stdint.h>

/* Returns the socket that holds the handle, or a negative errno. */
int tc_claim_handle(uint32_t handle);

/* Returns 0, also if the filter is there already, or a negative errno. */
int tc_attach(uint32_t interface, uint32_t handle, int program);

/* Removes, from every interface, the filters of arknetd whose handle nobody holds. */
void tc_remove_unclaimed(int netlink);
