#include "config/sections/global.h"

#include "config/schema.h"
#include "config/value.h"

#include <sched.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    SHARED_LANES_PER_THREAD = 4
};

bool io_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
             void *field)
{
    const struct io_config *io = field;

    if (!value_group(reader, key, setting, field))
        return false;

    const config_setting_t *threads = config_setting_get_member(setting, "threads");
    if (threads && io->model != CONFIG_MODEL_SHARED) {
        reader_report(reader, threads,
                      "the %s model has %s; remove the key, or set model = \"shared\"",
                      keys_models[io->model],
                      io->model == CONFIG_MODEL_POOL ? "a thread for each lane" : "one thread");
        return false;
    }
    if (threads && io->lanes > 0 && io->threads > io->lanes) {
        reader_report(reader, threads,
                      "%u is more than io.lanes, so some would never run; use at most %u",
                      io->threads, io->lanes);
        return false;
    }
    return true;
}

/* Asks about the main thread, so that every thread that loads gets the same answer. */
static unsigned count_cpus(void)
{
    cpu_set_t sets[8]; /* the 8192 CPUs that Linux can have */

    if (sched_getaffinity(getpid(), sizeof sets, sets) < 0)
        return 1;
    return (unsigned)CPU_COUNT_S(sizeof sets, sets);
}

void io_fill_defaults(struct io_config *io)
{
    unsigned cpus = count_cpus();

    cpus = MIN(cpus, BOUND_THREADS);
    if (io->workers == 0)
        io->workers = cpus;

    switch (io->model) {
    case CONFIG_MODEL_SINGLE:
        io->lanes = MAX(io->lanes, 1);
        io->threads = 1;
        break;
    case CONFIG_MODEL_SHARED:
        if (io->threads == 0)
            io->threads = io->lanes > 0 ? MIN(cpus, io->lanes) : cpus;
        if (io->lanes == 0)
            io->lanes = MIN(SHARED_LANES_PER_THREAD * io->threads + 1, BOUND_LANES);
        break;
    case CONFIG_MODEL_POOL:
        if (io->lanes == 0)
            io->lanes = MIN(cpus + 1, BOUND_LANES);
        io->threads = io->lanes;
        break;
    }
}
