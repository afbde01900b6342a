/* An input is the records of an upgrade. One that is taken must be fit to report and to pass on. */
#include "fuzz.h"
#include "rig.h"
#include "sample.h"

#include "admin/metrics.h"
#include "admin/status.h"

void fuzz_prepare(const char *program)
{
    struct wire_message sample = sample_state();
    struct rig rig;

    (void)program;
    rig_prepare();
    REQUIRE(rig_open(&rig, sample.bytes.bytes, sample.bytes.end));
    REQUIRE(server_session_count(rig.daemon.info.server) == SAMPLE_SESSIONS);
    rig_close(&rig);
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
    struct rig rig;
    struct rig next;

    if (rig_open(&rig, data, size)) {
        struct daemon_info *info = &rig.daemon.info;

        check_reports(info);
        info->upgrades_succeeded = 0; /* it may be at the format's limit */
        REQUIRE(rig_upgrade(&rig, &next));
        REQUIRE(server_session_count(next.daemon.info.server) ==
                server_session_count(info->server));
        rig_close(&next);
    }
    rig_close(&rig);
    return 0;
}
