/*
 * When a UDP flow moves. UDP has no end and no error of its own, so a flow that leads nowhere would
 * otherwise go on for as long as its client sends.
 */
#pragma once

#include "session/udp/session.h"

/*
 * Before a datagram from the client is passed on. Returns CLOSE_FINISHED if the session is to go
 * on, and otherwise the reason to close it, so that the datagram starts a new one.
 */
enum close_reason udp_review(struct udp_session *udp);
