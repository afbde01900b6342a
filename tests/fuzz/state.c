/* An input is the records of an upgrade. One that is taken must be fit to report and to pass on. */
#include "fixture.h"
#include "fuzz.h"
#include "sample.h"

#include "admin/metrics.h"
#include "admin/status.h"

#include <stdlib.h>

void fuzz_prepare(const char *program)
{
    struct wire_message sample = sample_state();
    struct fixture fixture;

    (void)program;
    fixture_prepare();
    REQUIRE(fixture_open(&fixture, sample.bytes.bytes, sample.bytes.end));
    REQUIRE(server_session_count(fixture.daemon.info.server) == SAMPLE_SESSIONS);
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
        REQUIRE(server_session_count(next.daemon.info.server) ==
                server_session_count(info->server));
        fixture_close(&next);
    }
    fixture_close(&fixture);
    return 0;
}
