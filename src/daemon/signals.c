#include "daemon/signals.h"

#include "base/macros.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

static sigset_t handled_signals(void)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGHUP);
    sigaddset(&set, SIGUSR2);
    return set;
}

void signals_block(void)
{
    sigset_t set = handled_signals();

    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

static void on_readable(struct watch *watch, uint32_t events)
{
    struct signals *signals = CONTAINER_OF(watch, struct signals, watch);
    struct signalfd_siginfo pending[4];
    ssize_t size = read(watch->fd, pending, sizeof pending);

    (void)events;
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *pending; i++)
        signals->handle(signals, (int)pending[i].ssi_signo, (pid_t)pending[i].ssi_pid);
}

int signals_open(struct signals *signals)
{
    sigset_t set = handled_signals();

    signals->watch.fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return signals->watch.fd < 0 ? -errno : 0;
}

void signals_close(struct signals *signals)
{
    if (signals->watch.fd >= 0)
        close(signals->watch.fd);
}

int signals_start(struct signals *signals, struct lane *lane, signal_handler *handle)
{
    signals->lane = lane;
    signals->handle = handle;
    return watch_start(lane, &signals->watch, EPOLLIN, on_readable);
}

void signals_stop(struct signals *signals)
{
    watch_stop(signals->lane, &signals->watch);
}
