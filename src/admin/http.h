/* The server on the metrics address. Lanes accept the clients; a thread of its own answers. */
#pragma once

#include "admin/daemon_info.h"

struct MHD_Daemon;
struct report;

enum {
    HTTP_CLIENTS_MAX = 32,
    HTTP_DESCRIPTORS_MAX = HTTP_CLIENTS_MAX * 3 / 2, /* with the arrivals */
};

struct http_client {
    int fd;
    uint64_t active_ns; /* when it connected or last took a piece; 0 while the place is free */
    struct report *report;
};

struct http_arrival {
    int fd;
    union ip address;
};

/* Starts zeroed. */
struct http {
    struct service service;
    const struct daemon_info *info;
    unsigned client_limit;
    pthread_t thread;
    int wake_fd;
    atomic_bool stopping;
    atomic_uint descriptors; /* of clients and arrivals */

    /* For the thread. */
    struct MHD_Daemon *server;
    struct http_client clients[HTTP_CLIENTS_MAX];

    /* Accepted, and not yet seen by the thread. Oldest first. */
    pthread_mutex_t lock;
    struct http_arrival arrivals[HTTP_DESCRIPTORS_MAX];
    atomic_uint arrival_count;
};

bool http_is_running(const struct http *http);

/* On lane 0, before `service` is used. It must not be running. Returns whether it has started. */
bool http_start(struct http *http, const struct daemon_info *info);

/*
 * When no listener uses `service`, and before the server goes. If `wait_for_clients`, clients get
 * two seconds.
 */
void http_stop(struct http *http, bool wait_for_clients);
