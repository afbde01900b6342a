/* Finds the session of each datagram that comes to a listener. */
#pragma once

#include "server/listener.h"

/* Relays one batch of what waits on the listener, starting sessions as needed. */
void udp_serve(struct listener *listener);
