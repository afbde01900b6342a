/* An input is the records of an upgrade. One that is taken must be fit to report and to pass on. */
#include "fixture.h"
#include "fuzz.h"
#include "sample.h"

#include "admin/metrics.h"
#include "admin/status.h"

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

static void check_reports(struct daemon_info *info)
{
    char *status = status_render(info);
    char *metrics = metrics_render(info);

    REQUIRE(status && fuzz_json_is_plain(status));
    REQUIRE(metrics && fuzz_lines_are_plain(metrics));
    free(status);
    free(metrics);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fixture fixture;
    struct fixture next;

    if (fixture_open(&fixture, data, size)) {
        struct daemon_info *info = &fixture.daemon.info;

        check_reports(info);
        info->stats.upgrades_succeeded = 0; /* it may be at the format's limit */
        REQUIRE(fixture_upgrade(&fixture, &next));
        REQUIRE(server_session_count(next.daemon.info.server) ==
                server_session_count(info->server));
        fixture_close(&next);
    }
    fixture_close(&fixture);
    return 0;
}
