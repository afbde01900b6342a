/* /metrics and /healthz. Lanes accept the clients, and a thread of its own answers them. */
#pragma once

#include "admin/daemon_info.h"

struct MHD_Daemon;

enum {
    HTTP_CLIENTS_MAX = 32
};

struct http_client {
    int fd; /* the library's, which only names the client */
    int copy;
};

/* Starts zeroed. */
struct http {
    struct service service;
    const struct daemon_info *info;
    struct MHD_Daemon *server;
    atomic_uint clients;
    pthread_mutex_t lock;
    struct http_client open[HTTP_CLIENTS_MAX]; /* oldest first */
    unsigned open_count;
};

/* On lane 0, before `service` is used. Does nothing the second time. Returns whether it runs. */
bool http_start(struct http *http, const struct daemon_info *info);

/* After the lanes have finished, and before the server goes. If `wait_for_clients`, clients get two
 * seconds.
 */
void http_stop(struct http *http, bool wait_for_clients);
