/* UDP sessions: one for each pair of client and local address, on the lane of their socket. */
#pragma once

#include "session/listener.h"

/* Relays one batch of what waits on the listener, starting sessions as needed. */
void udp_serve(struct listener *listener);
