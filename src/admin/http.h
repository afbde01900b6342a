/* /metrics and /healthz. Lanes accept the clients, and a thread of its own answers them. */
#pragma once

#include "admin/daemon_info.h"

struct MHD_Daemon;

enum {
    HTTP_SEATS = 32
};

struct http_seat {
    int fd; /* the library's, which only names the client */
    int copy;
};

/* Starts zeroed. */
struct http {
    struct service service;
    const struct vitals *vitals;
    struct MHD_Daemon *server;
    atomic_uint clients;
    pthread_mutex_t lock;
    struct http_seat seats[HTTP_SEATS]; /* oldest first */
    unsigned seated;
};

/* On lane 0, before `service` is used. Does nothing the second time. Returns whether it runs. */
bool http_start(struct http *http, const struct vitals *vitals);

/* After the lanes have finished, and before the server goes. If `patient`, clients get two seconds.
 */
void http_stop(struct http *http, bool patient);
