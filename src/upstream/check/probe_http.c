/* The probe of check.http: one GET request, judged by its status and perhaps by its body. */
#include "config/reader/schema.h"
#include "upstream/check/probe_kind.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    HOST_BYTES = 280,
    REQUEST_BYTES = 2 * BOUND_CHECK_BYTES + 128,
    PATH_SHOWN_BYTES = 128,
    SKIP_BODY = 1, /* from on_headers_complete */
};

/* The address as a URL would have it. */
static const char *default_host(const struct probe *probe, char host[HOST_BYTES])
{
    const struct address *address = &probe->request.upstream->address;
    const union ip *ip = &probe->target;
    char literal[INET6_ADDRSTRLEN];
    int length;

    if (address->kind == ADDRESS_UNIX)
        return "localhost";
    if (address->name)
        length = snprintf(host, HOST_BYTES, "%.255s", address->name);
    else if (ip->sa.sa_family == AF_INET)
        length = snprintf(host, HOST_BYTES, "%s",
                          inet_ntop(AF_INET, &ip->v4.sin_addr, literal, sizeof literal));
    else
        length = snprintf(host, HOST_BYTES, "[%s]",
                          inet_ntop(AF_INET6, &ip->v6.sin6_addr, literal, sizeof literal));
    if (ip_port(ip) != (probe_uses_tls(probe) ? 443 : 80))
        snprintf(host + length, HOST_BYTES - (size_t)length, ":%u", ip_port(ip));
    return host;
}

static struct failure send_request(struct probe *probe)
{
    const struct probe_config *config = probe->config;
    char host[HOST_BYTES];
    char request[REQUEST_BYTES];
    int size = snprintf(request, sizeof request,
                        "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: arknetd\r\n"
                        "Connection: close\r\n\r\n",
                        config->subject, config->host ? config->host : default_host(probe, host));

    return probe_send(probe, request, (size_t)size);
}

static bool is_passing(const struct probe_config *config, unsigned status)
{
    static const struct status_range defaults[] = {{200, 399}, {0}};

    for (const struct status_range *range = config->statuses ? config->statuses : defaults;
         range->first; range++) {
        if (status >= range->first && status <= range->last)
            return true;
    }
    return false;
}

/* What the body must hold, or NULL. */
static const struct config_bytes *expected_body(const struct probe_config *config)
{
    return config->step_count > 0 && config->steps[0].expect.size > 0 ? &config->steps[0].expect
                                                                      : NULL;
}

static int on_headers_complete(http_parser *parser)
{
    struct probe *probe = parser->data;
    unsigned status = parser->status_code;
    bool is_interim = status / 100 == 1 && status != HTTP_STATUS_SWITCHING_PROTOCOLS;

    probe->http.has_status = !is_interim;
    return status / 100 == 1 || status == HTTP_STATUS_NO_CONTENT ||
                   status == HTTP_STATUS_NOT_MODIFIED
               ? SKIP_BODY
               : 0;
}

/* Holds only as much of the body as a match may still begin in. */
static int on_body(http_parser *parser, const char *bytes, size_t size)
{
    struct probe *probe = parser->data;
    const struct config_bytes *expect = expected_body(probe->config);

    if (!expect || probe->http.has_match)
        return 0;
    memcpy(probe->held + probe->held_size, bytes, size);
    probe->held_size += size;
    probe->http.has_match = memmem(probe->held, probe->held_size, expect->bytes, expect->size);
    probe_drop_held(probe, probe->held_size - MIN(probe->held_size, expect->size));
    return 0;
}

static int on_message_complete(http_parser *parser)
{
    struct probe *probe = parser->data;

    probe->http.has_ended = probe->http.has_status;
    http_parser_pause(parser, 1);
    return 0;
}

static void begin_response(struct probe *probe)
{
    probe->http.parser.data = probe;
    http_parser_init(&probe->http.parser, HTTP_RESPONSE);
}

/* Returns false for bytes that are not HTTP. */
static bool parse(struct probe *probe, const char *bytes, size_t size)
{
    static const http_parser_settings callbacks = {
        .on_headers_complete = on_headers_complete,
        .on_body = on_body,
        .on_message_complete = on_message_complete,
    };
    http_parser *parser = &probe->http.parser;

    while (size > 0 && !probe->http.has_ended) {
        size_t used = http_parser_execute(parser, &callbacks, bytes, size);

        if (HTTP_PARSER_ERRNO(parser) != HPE_PAUSED)
            return HTTP_PARSER_ERRNO(parser) == HPE_OK;
        if (!probe->http.has_ended)
            begin_response(probe); /* that one was an interim response */
        bytes += used;
        size -= used;
    }
    return true;
}

/* Succeeds at the end of the response or of the stream. Until then, the error is -EAGAIN. */
static struct failure read_response(struct probe *probe)
{
    while (!probe->http.has_ended) {
        char bytes[PROBE_HELD_BYTES - BOUND_CHECK_BYTES]; /* on_body has room for this many */
        size_t count;
        struct failure failure = probe_receive(probe, bytes, sizeof bytes, &count);

        if (failure.error || count == 0)
            return failure;
        if (!parse(probe, bytes, count))
            return failure_of_server("a reply that is not valid HTTP");
    }
    return (struct failure){0};
}

/* The query is left out of the text, since it may hold a token. */
static void report_failure(struct probe *probe, struct failure failure)
{
    const char *path = probe->config->subject;
    char text[256 + PATH_SHOWN_BYTES];

    snprintf(text, sizeof text, "%s from %.*s", failure.text,
             (int)MIN(strcspn(path, "?"), PATH_SHOWN_BYTES), path);
    failure.text = text;
    probe_report(probe, failure);
}

/* Gives the verdict if there is one yet. `reading` is the outcome of read_response. */
static void judge(struct probe *probe, struct failure reading)
{
    const struct http_progress *http = &probe->http;
    char status[16];

    if (http->has_status && !is_passing(probe->config, http->parser.status_code)) {
        snprintf(status, sizeof status, "%u", (unsigned)http->parser.status_code);
        report_failure(probe, failure_of_server(status));
    } else if (http->has_status && (http->has_match || !expected_body(probe->config))) {
        probe_report(probe, (struct failure){0});
    } else if (!reading.error) {
        report_failure(probe,
                       failure_of_server(http->has_status ? "an unexpected body" : "no response"));
    } else if (reading.error == -EPROTO) {
        report_failure(probe, reading);
    } else if (reading.error != -EAGAIN) {
        probe_report(probe, reading);
    }
}

void probe_run_http(struct coroutine *coroutine)
{
    struct probe *probe = CONTAINER_OF(coroutine, struct probe, coroutine);
    struct failure failure;

    COROUTINE (coroutine) {
        failure = send_request(probe);
        if (failure.error)
            return probe_conclude(probe, failure);
        begin_response(probe);

        /* It reads on after the verdict, since servers log a connection that is cut short. */
        while ((failure = read_response(probe)).error == -EAGAIN) {
            judge(probe, failure);
            probe_begin_waiting(probe);
            AWAIT_FIRST_OF(coroutine);
            if (probe_has_timed_out(probe)) {
                failure = probe_blame_time_out(
                    probe, failure_of_server(probe->http.has_status ? "no expected body in time"
                                                                    : "no response in time"));
                break;
            }
        }
        judge(probe, failure);
        probe_conclude(probe, failure);
    }
}
