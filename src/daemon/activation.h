/* Sockets that the service manager has bound for us. */
#pragma once

#include "server/server.h"

/* On lane 0, before the first configuration. One that cannot be used is logged and closed. */
void activation_inherit(struct server *server);
