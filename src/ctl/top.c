#include "ctl/top.h"

#include "base/macros.h"
#include "ctl/print.h"
#include "ctl/request.h"
#include "ctl/top_rates.h"
#include "ctl/top_view.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

/* The alternate screen, with no cursor and no wrapping of lines. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"

enum {
    RETRY_S = 1,
    DEFAULT_ROWS = 24,
    DEFAULT_COLUMNS = 80,
};

enum input {
    INPUT_SIGNALS,
    INPUT_KEYS,
    INPUT_PICTURES,
    INPUT_COUNT
};

/* A child process asks the daemon, so that keys and resizes never wait for an answer. */
struct top {
    struct pollfd inputs[INPUT_COUNT];
    FILE *pictures; /* each line is a picture, or says why there is none */
    struct termios modes;
    json_t *picture;
    char notice[1024];
    bool quits;
};

/* After each line it waits for a byte, so that no old pictures pile up. */
static _Noreturn void send_pictures(const struct options *options, json_t *latest, int fd)
{
    dup2(fd, STDOUT_FILENO);
    dup2(fd, STDERR_FILENO);
    setvbuf(stderr, NULL, _IOLBF, 0);
    do {
        json_t *picture = NULL;

        if (top_measure(options, &latest, &picture) != 0 || view_json(stdout, picture) != 0)
            sleep(RETRY_S);
        json_decref(picture);
    } while (fflush(stdout) == 0 && read(fd, &(char){0}, 1) == 1);
    _exit(EXIT_FAILURE);
}

static void enter_screen(struct top *top)
{
    tcgetattr(STDOUT_FILENO, &top->modes);
    struct termios modes = top->modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
    fputs(ENTER_SCREEN, stdout);
}

static void leave_screen(const struct top *top)
{
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    tcsetattr(STDOUT_FILENO, TCSANOW, &top->modes);
}

static bool draw(const struct top *top)
{
    struct winsize size = {0};

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    top_draw(stdout, top->picture, top->notice, size.ws_row ? size.ws_row : DEFAULT_ROWS,
             size.ws_col ? size.ws_col : DEFAULT_COLUMNS);
    return fflush(stdout) == 0;
}

static void read_signal(struct top *top)
{
    struct signalfd_siginfo info;

    if (read(top->inputs[INPUT_SIGNALS].fd, &info, sizeof info) < 0 || info.ssi_signo == SIGWINCH)
        return;
    top->quits = info.ssi_signo != SIGTSTP;
    if (top->quits)
        return;
    leave_screen(top);
    raise(SIGSTOP);
    enter_screen(top);
}

static void read_keys(struct top *top)
{
    char keys[64] = "";

    if (read(STDIN_FILENO, keys, sizeof keys - 1) <= 0)
        top->inputs[INPUT_KEYS].fd = -1;
    top->quits |= strpbrk(keys, "qQ") != NULL;
}

/* Returns false if the child has gone. Old figures must not pass for new ones, so they go too. */
static bool read_picture(struct top *top)
{
    char *line = NULL;
    bool has_line = getline(&line, &(size_t){0}, top->pictures) > 0;

    json_decref(top->picture);
    top->picture = has_line ? json_loads(line, 0, NULL) : NULL;
    *top->notice = '\0';
    if (has_line && !top->picture)
        snprintf(top->notice, sizeof top->notice, "%.*s", (int)strcspn(line, "\n"), line);
    free(line);
    return has_line && send(fileno(top->pictures), "", 1, MSG_NOSIGNAL) == 1;
}

static int show(struct top *top)
{
    bool works = true;

    enter_screen(top);
    while (works && !top->quits && draw(top)) {
        if (poll(top->inputs, INPUT_COUNT, -1) < 0)
            continue;
        if (top->inputs[INPUT_SIGNALS].revents)
            read_signal(top);
        else if (top->inputs[INPUT_KEYS].revents)
            read_keys(top);
        else
            works = read_picture(top);
    }
    leave_screen(top);
    json_decref(top->picture);
    return works ? 0 : print_failure("the process that asks the daemon has ended");
}

static int open_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        sigaddset(&set, numbers[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, 0);
}

static int watch(const struct options *options, json_t *latest)
{
    static char buffer[1 << 16]; /* a screen is written at once, and so does not flicker */
    int signals = open_signals();
    int ends[2];
    FILE *pictures =
        signals < 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 ? NULL : fdopen(ends[0], "r");

    if (!pictures)
        return print_failure("cannot watch: %s", strerror(errno));
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);

    pid_t child = fork();
    if (child == 0) {
        fclose(pictures);
        send_pictures(options, latest, ends[1]);
    }
    struct top top = {
        .inputs = {{signals, POLLIN, 0},
                   {isatty(STDIN_FILENO) ? STDIN_FILENO : -1, POLLIN, 0},
                   {ends[0], POLLIN, 0}},
        .pictures = pictures,
        .notice = "measuring; q quits",
    };
    close(ends[1]);
    int status = child < 0 ? print_failure("cannot start a process") : show(&top);
    if (child > 0 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    fclose(pictures);
    return status;
}

int top_run(const struct options *options)
{
    const char *terminal = getenv("TERM");
    bool is_live =
        !options->json && isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    json_t *latest = NULL;
    json_t *picture = NULL;
    int status = request_json(options, "status", &latest);

    if (status == 0)
        status = is_live ? watch(options, latest) : top_measure(options, &latest, &picture);
    if (picture)
        status = options->json ? view_json(stdout, picture) : top_print_table(stdout, picture);
    json_decref(picture);
    json_decref(latest);
    return status;
}
