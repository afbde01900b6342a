#include "admin/http.h"

#include "admin/client_limit.h"
#include "admin/metrics.h"
#include "admin/page.h"
#include "admin/status.h"
#include "net/socket.h"
#include "server/shared.h"

#include <microhttpd.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 16384,
    UNSENT_BYTES = 65536,
    SILENCE_S = 10,
    TIMEOUT_MS = 2000,
    LOOK_MS = 10,
    OWN_DESCRIPTORS = 2, /* wake_fd, and the library's epoll */
};

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define JSON_TEXT "application/json"
#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

/* Takes over `response`, where NULL drops the connection. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Content-Security-Policy", PAGE_POLICY);
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static struct MHD_Response *constant(const char *text)
{
    return MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result say(struct MHD_Connection *connection, unsigned status, const char *text)
{
    return respond(connection, status, PLAIN_TEXT, constant(text));
}

/* An empty piece makes the library ask again in its next round. */
static ssize_t read_report(void *owner, uint64_t position, char *out, size_t room)
{
    struct http_client *client = owner;
    struct report *report = client->report;
    struct queue *text = &report->text;

    (void)position;
    client->active_ns = uv_hrtime();
    if (queue_size(text) == 0) {
        text->start = text->end = 0;
        report_advance(report);
    }
    if (report->state == REPORT_FAILED)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = MIN(room, queue_size(text));
    if (size == 0)
        return report->state == REPORT_FINISHED ? MHD_CONTENT_READER_END_OF_STREAM : 0;
    memcpy(out, text->bytes + text->start, size);
    text->start += size;
    return (ssize_t)size;
}

/* Takes over `report`, where NULL drops the connection. */
static enum MHD_Result send_report(struct MHD_Connection *connection, const char *type,
                                   struct report *report)
{
    struct http_client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

    /* Otherwise the kernel takes megabytes for a client that reads nothing. */
    setsockopt(client->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES}, sizeof(int));
    client->report = report;
    if (!client->report)
        return MHD_NO;
    return respond(connection, MHD_HTTP_OK, type,
                   MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_report,
                                                     client, NULL));
}

/* Answering at the first call makes the library close the connection afterwards. */
static enum MHD_Result on_request(void *owner, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **state)
{
    const struct daemon_info *info = ((struct http *)owner)->info;
    const struct page_file *file = page_find(path);
    bool is_metrics = strcmp(path, "/metrics") == 0;
    bool is_status = strcmp(path, "/status.json") == 0;

    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    if (!file && !is_metrics && !is_status && strcmp(path, "/healthz") != 0)
        return say(connection, MHD_HTTP_NOT_FOUND,
                   "not found; there are /, /status.json, /metrics and /healthz\n");
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return say(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET or HEAD\n");
    if (file)
        return respond(connection, MHD_HTTP_OK, file->type, constant(file->text));
    if (is_metrics)
        return send_report(connection, PROMETHEUS_TEXT, metrics_report(info));
    if (is_status)
        return send_report(connection, JSON_TEXT, status_report(info));
    return info->draining ? say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "draining\n")
                          : say(connection, MHD_HTTP_OK, "ok\n");
}

/* A free place if there is one, and otherwise the client that has been stalled longest. */
static struct http_client *next_place(struct http *http)
{
    struct http_client *place = &http->clients[0];

    for (unsigned i = 1; i < http->client_limit; i++)
        if (http->clients[i].active_ns < place->active_ns)
            place = &http->clients[i];
    return place;
}

static void on_connection(void *owner, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    struct http *http = owner;

    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = next_place(http);
        *(struct http_client *)*state = (struct http_client){
            .fd =
                MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
            .active_ns = uv_hrtime(),
        };
        http->descriptors++;
        return;
    }
    struct http_client *client = *state;
    if ((uv_hrtime() - client->active_ns) / 1000000000 >= SILENCE_S)
        LOG_LIMITED(LOG_LEVEL_WARNING, "metrics: closed a connection that had stalled for %d s",
                    SILENCE_S);
    report_free(client->report);
    *client = (struct http_client){0};
    http->descriptors--;
}

/* We keep the cap ourselves, because at its own cap the library turns the newcomer away. */
static bool make_room(struct http *http)
{
    struct http_client *place = next_place(http);

    if (place->active_ns == 0)
        return true;
    LOG_LIMITED(LOG_LEVEL_WARNING, "metrics: dropped the longest stalled of %u clients",
                http->client_limit);
    socket_reset_on_close(place->fd, true);
    shutdown(place->fd, SHUT_RDWR);
    MHD_run(http->server);
    return next_place(http)->active_ns == 0;
}

/* With the lock held. */
static struct http_arrival take_arrival(struct http *http)
{
    struct http_arrival oldest = http->arrivals[0];

    http->arrival_count--;
    memmove(http->arrivals, http->arrivals + 1, http->arrival_count * sizeof oldest);
    return oldest;
}

static void admit_arrival(struct http *http)
{
    pthread_mutex_lock(&http->lock);
    struct http_arrival arrival = take_arrival(http);
    pthread_mutex_unlock(&http->lock);

    /* The library closes the socket if it fails. */
    MHD_add_connection(http->server, arrival.fd, &arrival.address.sa, ip_length(&arrival.address));
    http->descriptors--;
}

static void wait_for_work(struct http *http)
{
    struct pollfd fds[] = {
        {.fd = http->wake_fd, .events = POLLIN},
        {.fd = MHD_get_daemon_info(http->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
         .events = POLLIN},
    };
    MHD_UNSIGNED_LONG_LONG timeout_ms;
    bool has_timeout = MHD_get_timeout(http->server, &timeout_ms) == MHD_YES;

    if (poll(fds, ARRAY_LENGTH(fds), has_timeout ? (int)timeout_ms : -1) > 0 && fds[0].revents)
        eventfd_read(http->wake_fd, &(eventfd_t){0});
}

/* In each round of the library, every client that is ready gets at most one piece. */
static void *run_thread(void *argument)
{
    struct http *http = argument;

    while (!http->stopping) {
        if (http->arrival_count == 0)
            wait_for_work(http);
        else if (make_room(http))
            admit_arrival(http);
        MHD_run(http->server);
    }
    return NULL;
}

/* A lane cannot wait for the thread to make room, so in a burst the oldest arrival gives way. */
static void accept_client(struct service *service, int fd, const union ip *client)
{
    struct http *http = CONTAINER_OF(service, struct http, service);

    pthread_mutex_lock(&http->lock);
    if (http->arrival_count > 0 && http->descriptors >= http->client_limit * 3 / 2) {
        LOG_LIMITED(LOG_LEVEL_WARNING, "metrics: dropped a client in a burst of connections");
        close(take_arrival(http).fd);
    } else {
        http->descriptors++;
    }
    http->arrivals[http->arrival_count] = (struct http_arrival){fd, *client};
    http->arrival_count++;
    pthread_mutex_unlock(&http->lock);
    eventfd_write(http->wake_fd, 1);
}

static void charge_own_descriptors(const struct http *http, long count)
{
    quota_charge(&server_shared(http->info->server)->quotas, RESOURCE_DESCRIPTORS, count);
}

bool http_is_running(const struct http *http)
{
    return http->server;
}

bool http_start(struct http *http, const struct daemon_info *info)
{
    *http = (struct http){
        .service.accept = accept_client,
        .info = info,
        .client_limit = client_limit(HTTP_CLIENTS_MAX),
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (http->wake_fd < 0)
        return false;
    http->server =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, on_request, http,
                         MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
                         MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENCE_S, MHD_OPTION_END);
    if (http->server && pthread_create(&http->thread, NULL, run_thread, http) == 0) {
        pthread_setname_np(http->thread, "arknetd-http");
        charge_own_descriptors(http, OWN_DESCRIPTORS);
        return true;
    }
    if (http->server)
        MHD_stop_daemon(http->server);
    http->server = NULL;
    close(http->wake_fd);
    return false;
}

void http_stop(struct http *http, bool wait_for_clients)
{
    if (!http_is_running(http))
        return;
    for (int waited_ms = 0; wait_for_clients && http->descriptors > 0 && waited_ms < TIMEOUT_MS;
         waited_ms += LOOK_MS)
        uv_sleep(LOOK_MS);
    http->stopping = true;
    eventfd_write(http->wake_fd, 1);
    pthread_join(http->thread, NULL);
    MHD_stop_daemon(http->server);
    http->server = NULL;
    while (http->arrival_count > 0)
        close(take_arrival(http).fd);
    close(http->wake_fd);
    charge_own_descriptors(http, -OWN_DESCRIPTORS);
}
