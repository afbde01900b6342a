#include "admin/control/blocks.h"

#include "admin/control/reply.h"
#include "admin/report.h"
#include "base/duration.h"
#include "base/log.h"
#include "session/block_sweep.h"

#include <errno.h>
#include <stdlib.h>

#define DEFAULT_DURATION "1h"

/* A `block` command, while it ends sessions. */
struct blocking {
    struct block_sweep sweep;
    struct control_client *client;
    bool as_json;
    uint64_t duration_ms;
    char duration[64]; /* as it was given */
};

/* Each reader returns false after replying what is wrong. */
static bool read_source(struct control_client *client, const json_t *request,
                        struct cidr_block *source)
{
    const char *text = json_string_value(json_object_get(request, "source"));
    const char *why = text ? cidr_block_parse(text, source) : NULL;

    if (!text)
        control_say(client, false, "the request must name a \"source\"");
    else if (why)
        control_say(client, false, "source \"%.200s\": %s", text, why);
    return text && !why;
}

static bool read_duration(struct blocking *blocking, const json_t *request)
{
    const json_t *value = json_object_get(request, "for");
    const char *text = value ? json_string_value(value) : DEFAULT_DURATION;
    double ms;

    if (!text || !duration_parse(text, &ms) || ms < 1 ||
        ms > (double)BLOCK_DAYS_MAX * (double)DAY_MS) {
        control_say(
            blocking->client, false,
            "a block cannot last \"%.200s\"; give 1ms to %dd, as in 10m, or use deny in the "
            "configuration",
            text ? text : "", BLOCK_DAYS_MAX);
        return false;
    }
    blocking->duration_ms = (uint64_t)ms;
    snprintf(blocking->duration, sizeof blocking->duration, "%s%s", text,
             text[strspn(text, "0123456789. ")] ? "" : "s");
    return true;
}

static void reply_to_block(struct block_sweep *sweep)
{
    struct blocking *blocking = CONTAINER_OF(sweep, struct blocking, sweep);
    struct ip_text source = cidr_block_format(&sweep->source);
    char result[256];

    snprintf(result, sizeof result, "blocked %s for %s; ended %u session%s", source.text,
             blocking->duration, sweep->ended, sweep->ended == 1 ? "" : "s");
    log_line(LOG_LEVEL_INFO, "%s", result);
    if (blocking->as_json)
        reply_with_json(blocking->client, json_pack("{ss sI sI}", "source", source.text, "left_ms",
                                                    (json_int_t)blocking->duration_ms, "ended",
                                                    (json_int_t)sweep->ended));
    else
        control_say(blocking->client, true, "%s", result);
    free(blocking);
}

static bool add(struct blocking *blocking)
{
    struct control_client *client = blocking->client;
    int error = blocklist_add(client->control->info->server, &blocking->sweep.source,
                              blocking->duration_ms);

    if (error == -ENOSPC)
        control_say(client, false,
                    "there are %d blocks already, which is the limit; unblock some, or use deny in "
                    "the configuration",
                    BLOCKS_MAX);
    else if (error == -ESHUTDOWN)
        control_say(client, false, "the daemon is stopping");
    else if (error)
        control_reply(client, false, NULL);
    return !error;
}

void blocks_add(struct control_client *client, const json_t *request)
{
    const struct daemon_info *info = client->control->info;
    struct blocking *blocking = malloc(sizeof *blocking);

    if (!blocking)
        return control_reply(client, false, NULL);
    *blocking = (struct blocking){
        .sweep.finish = reply_to_block, .client = client, .as_json = wants_json(request)};
    if (!read_source(client, request, &blocking->sweep.source) ||
        !read_duration(blocking, request) || !add(blocking))
        return free(blocking);
    predecessors_block(info->predecessors, &blocking->sweep.source);
    block_sweep_start(&blocking->sweep, info->server);
}

void blocks_remove(struct control_client *client, const json_t *request)
{
    const struct blocklist *blocklist = &server_shared(client->control->info->server)->blocklist;
    struct cidr_block source;

    if (!read_source(client, request, &source))
        return;

    struct ip_text name = cidr_block_format(&source);
    struct block *block = blocklist_find(blocklist, &source);
    if (!block)
        return control_say(client, false, "there is no block of %s; arknetctl blocks lists them",
                           name.text);
    if (block->source.host_bits != source.host_bits)
        return control_say(client, false,
                           "%s is blocked only as a part of %s; unblock that instead", name.text,
                           cidr_block_format(&block->source).text);
    block_remove(block);
    log_line(LOG_LEVEL_INFO, "unblocked %s", name.text);

    const struct block *wider = blocklist_find(blocklist, &source);
    struct ip_text within = wider ? cidr_block_format(&wider->source) : (struct ip_text){""};
    if (wants_json(request))
        reply_with_json(client, json_pack("{ss ss?}", "source", name.text, "still_within",
                                          wider ? within.text : NULL));
    else
        control_say(client, true, "unblocked %s%s%s", name.text,
                    wider ? "; it is still blocked as a part of " : "", within.text);
}

/* The blocks as they were when the command came. */
struct listing {
    struct report report;
    size_t count;
    size_t written;
    struct record {
        struct cidr_block source;
        uint64_t age_ms;
        uint64_t left_ms;
        uint64_t refused;
    } records[];
};

static enum report_state write_block(struct report *report, FILE *out)
{
    struct listing *listing = CONTAINER_OF(report, struct listing, report);

    if (listing->written == 0)
        fputs("{\"blocks\":[", out);
    if (listing->written == listing->count) {
        fputs("]}\n", out);
        return REPORT_FINISHED;
    }
    const struct record *record = &listing->records[listing->written++];
    json_t *object = json_pack("{ss sI sI sI}", "source", cidr_block_format(&record->source).text,
                               "age_ms", (json_int_t)record->age_ms, "left_ms",
                               (json_int_t)record->left_ms, "refused", (json_int_t)record->refused);
    if (listing->written > 1)
        fputc(',', out);
    int error = json_dumpf(object, out, JSON_COMPACT);
    json_decref(object);
    return error ? REPORT_FAILED : REPORT_UNFINISHED;
}

static void destroy_listing(struct report *report)
{
    free(CONTAINER_OF(report, struct listing, report));
}

void blocks_list(struct control_client *client, const json_t *request)
{
    const struct blocklist *blocklist = &server_shared(client->control->info->server)->blocklist;
    uint64_t now_ms = lane_now_ms(client->control->lane);
    struct listing *listing = malloc(sizeof *listing + blocklist->count * sizeof(struct record));

    (void)request;
    if (!listing)
        return control_reply(client, false, NULL);
    *listing = (struct listing){.report = {.write_item = write_block, .destroy = destroy_listing}};
    LIST_EACH (link, &blocklist->blocks) {
        const struct block *block = CONTAINER_OF(link, struct block, link);
        listing->records[listing->count++] = (struct record){
            block->source, now_ms - block->started_ms, block_left_ms(block), block->refused};
    }
    control_send_report(client, report_open(&listing->report));
}
