#include "admin/http.h"

#include "admin/metrics.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CLOSING_OR_OPEN_MAX =
        2 * HTTP_CLIENTS_MAX, /* with those that were dropped and are not yet closed */
    SILENCE_S = 10,
    TIMEOUT_MS = 2000,
    LOOK_MS = 10,
};

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

/* Takes over `body`, where NULL drops the connection. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               char *body)
{
    struct MHD_Response *response =
        body ? MHD_create_response_from_buffer_with_free_callback(strlen(body), body, free) : NULL;

    if (!response) {
        free(body);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result say(struct MHD_Connection *connection, unsigned status, const char *text)
{
    return respond(connection, status, PLAIN_TEXT, strdup(text));
}

/* Answering at the first call makes the library close the connection afterwards. */
static enum MHD_Result on_request(void *owner, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **state)
{
    const struct daemon_info *info = ((struct http *)owner)->info;
    bool health = strcmp(path, "/healthz") == 0;

    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    if (!health && strcmp(path, "/metrics") != 0)
        return say(connection, MHD_HTTP_NOT_FOUND, "not found; there are /metrics and /healthz\n");
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return say(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET or HEAD\n");
    if (!health)
        return respond(connection, MHD_HTTP_OK, PROMETHEUS_TEXT, metrics_render(info));
    return info->draining ? say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "draining\n")
                          : say(connection, MHD_HTTP_OK, "ok\n");
}

static void forget_client(struct http *http, unsigned index)
{
    close(http->open[index].copy);
    http->open_count--;
    memmove(&http->open[index], &http->open[index + 1],
            (http->open_count - index) * sizeof http->open[0]);
}

static void note_closed(struct http *http, int fd)
{
    pthread_mutex_lock(&http->lock);
    for (unsigned i = 0; i < http->open_count; i++) {
        if (http->open[i].fd == fd) {
            forget_client(http, i);
            break;
        }
    }
    pthread_mutex_unlock(&http->lock);
    http->clients--;
}

static void on_connection(void *owner, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    (void)state;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED)
        note_closed(
            owner,
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
}

/* The oldest makes room, so that slow clients cannot keep a health probe out. */
static bool track_client(struct http *http, int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return false;
    pthread_mutex_lock(&http->lock);
    if (http->open_count == HTTP_CLIENTS_MAX) {
        LOG_LIMITED(LOG_LEVEL_WARNING, "metrics: dropped the oldest of %d clients",
                    HTTP_CLIENTS_MAX);
        shutdown(http->open[0].copy, SHUT_RDWR);
        forget_client(http, 0);
    }
    http->open[http->open_count++] = (struct http_client){fd, copy};
    pthread_mutex_unlock(&http->lock);
    return true;
}

/* We keep the cap ourselves: version 0.9.75 deadlocks when a burst runs into its own. */
static void accept_client(struct service *service, int fd, const union ip *client)
{
    struct http *http = CONTAINER_OF(service, struct http, service);

    if (++http->clients > CLOSING_OR_OPEN_MAX || !track_client(http, fd)) {
        close(fd);
        http->clients--;
    } else if (MHD_add_connection(http->server, fd, &client->sa, ip_length(client)) == MHD_NO) {
        note_closed(http, fd);
    }
}

bool http_start(struct http *http, const struct daemon_info *info)
{
    if (http->server)
        return true;
    http->service.accept = accept_client;
    http->info = info;
    pthread_mutex_init(&http->lock, NULL);
    http->server =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET, 0,
                         NULL, NULL, on_request, http, MHD_OPTION_CONNECTION_LIMIT,
                         2U * CLOSING_OR_OPEN_MAX, MHD_OPTION_NOTIFY_CONNECTION, on_connection,
                         http, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENCE_S, MHD_OPTION_END);
    return http->server;
}

void http_stop(struct http *http, bool wait_for_clients)
{
    for (int waited_ms = 0; wait_for_clients && http->clients > 0 && waited_ms < TIMEOUT_MS;
         waited_ms += LOOK_MS)
        uv_sleep(LOOK_MS);
    if (http->server)
        MHD_stop_daemon(http->server);
    while (http->open_count > 0)
        forget_client(http, 0);
}
