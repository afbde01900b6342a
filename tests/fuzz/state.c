/* An input is the records of an upgrade. One that is taken must be fit to report and to pass on. */
#include "fixture.h"
#include "fuzz.h"
#include "sample.h"

#include "admin/metrics.h"
#include "admin/status.h"

#include <stdlib.h>

static unsigned count_records(struct wire_message *message, enum record_kind kind)
{
    struct wire_reader all = unpack(message);
    struct wire_reader record;
    unsigned count = 0;

    while (unpack_record(&all, kind, &record))
        count++;
    return count;
}

/* What the fixture has really taken from the seed, it passes on. It drops held datagrams. */
static void check_passed_on(struct fixture *fixture, struct wire_message *sample)
{
    static const enum record_kind kinds[] = {RECORD_ENDPOINT, RECORD_TCP,         RECORD_UDP,
                                             RECORD_DAEMON,   RECORD_PREDECESSOR, RECORD_SETUP,
                                             RECORD_SRV,      RECORD_QUIC,        RECORD_BLOCK};
    struct wire_message *state = &fixture->daemon.new_process.handover.message;
    struct fixture next;

    REQUIRE(fixture_upgrade(fixture, &next));
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
        REQUIRE(count_records(sample, kinds[i]) > 0 &&
                count_records(state, kinds[i]) == count_records(sample, kinds[i]));
    fixture_close(&next);
}

void fuzz_prepare(const char *program)
{
    struct wire_message sample = sample_state();
    struct fixture fixture;

    (void)program;
    fixture_prepare();
    REQUIRE(fixture_open(&fixture, sample.bytes.bytes, sample.bytes.end));
    REQUIRE(server_session_count(fixture.daemon.info.server) == SAMPLE_SESSIONS);
    check_passed_on(&fixture, &sample);
    fixture_close(&fixture);
    fuzz_seed(sample.bytes.bytes, sample.bytes.end);
    wire_clear(&sample);
}

static void check_report(struct report *report, bool (*is_plain)(const char *text))
{
    REQUIRE(report);
    while (report->state == REPORT_UNFINISHED)
        report_advance(report);
    REQUIRE(report->state == REPORT_FINISHED && queue_append(&report->text, "", 1));
    REQUIRE(is_plain(report->text.bytes));
    report_free(report);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fixture fixture;
    struct fixture next;

    if (fixture_open(&fixture, data, size)) {
        struct daemon_info *info = &fixture.daemon.info;

        check_report(status_report(info), fuzz_json_is_plain);
        check_report(metrics_report(info), fuzz_lines_are_plain);
        info->stats.upgrades_succeeded = 0; /* it may be at the format's limit */
        REQUIRE(fixture_upgrade(&fixture, &next));

        /* Only a session that is being set up for a removed endpoint may stay behind. */
        struct wire_message input = {.bytes = {(char *)data, .end = size}};
        unsigned kept =
            server_session_count(info->server) - server_session_count(next.daemon.info.server);
        REQUIRE(kept <= count_records(&input, RECORD_SETUP));
        fixture_close(&next);
    }
    fixture_close(&fixture);
    return 0;
}
