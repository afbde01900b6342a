#include "upgrade/spawn.h"

#include "base/macros.h"
#include "upgrade/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

const char *spawn_path(void)
{
    return (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
}

/* These run one program, and end the container when it ends. */
static bool parent_is_container_init(void)
{
    static const char *const names[] = {"tini\n", "docker-init\n", "dumb-init\n", "catatonit\n",
                                        "podman-init\n"};
    FILE *file = getppid() == 1 ? fopen("/proc/1/comm", "re") : NULL;
    char name[32] = "";
    bool found = false;

    if (!file)
        return false;
    if (fgets(name, sizeof name, file))
        for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
            found |= strcmp(name, names[i]) == 0;
    fclose(file);
    return found;
}

const char *spawn_refusal(void)
{
    const char *main_pid = getenv("SYSTEMD_EXEC_PID");

    if (getpid() == 1)
        return "arknetd is PID 1, so its container would end with it; replace the container";
    if (parent_is_container_init())
        return "the container's init would end it along with this process; replace the container";
    if (main_pid && strtol(main_pid, NULL, 10) == getpid() && !getenv("NOTIFY_SOCKET"))
        return "systemd would end the service with this process; use a unit with Type=notify";
    return NULL;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Ours, less what was meant for this process alone. Returns an array to free, or NULL. */
static char **make_environment(void)
{
    static char handover[] = HANDOVER_VARIABLE "=" TEXT_OF(HANDOVER_FD);
    size_t count = 0;

    while (environ[count])
        count++;
    char **variables = calloc(count + 2, sizeof(char *));
    if (!variables)
        return NULL;

    count = 0;
    variables[count++] = handover;
    for (char **each = environ; *each; each++)
        if (!starts_with(*each, HANDOVER_VARIABLE "=") && !starts_with(*each, "WATCHDOG_PID=") &&
            !starts_with(*each, "LISTEN_PID=") && !starts_with(*each, "LISTEN_FD"))
            variables[count++] = *each;
    return variables;
}

/* The child in between starts the successor, reports, and exits. */
static pid_t spawn_twice(char **arguments, char **variables,
                         const posix_spawn_file_actions_t *actions)
{
    pid_t result = -ECHILD;
    int report[2];

    if (pipe2(report, O_CLOEXEC) < 0)
        return -errno;
    pid_t between = fork();
    if (between == 0) {
        int error = posix_spawn(&result, spawn_path(), actions, NULL, arguments, variables);
        result = error ? -error : result;
        _exit(write(report[1], &result, sizeof result) < 0);
    }
    if (between < 0)
        result = -errno;
    close(report[1]);
    if (between > 0 && waitpid(between, NULL, 0) && read(report[0], &result, sizeof result) < 0)
        result = -errno;
    close(report[0]);
    return result;
}

pid_t spawn_successor(char **arguments, int channel)
{
    posix_spawn_file_actions_t actions;
    char **variables = make_environment();
    pid_t result = -ENOMEM;

    posix_spawn_file_actions_init(&actions);
    if (variables && posix_spawn_file_actions_adddup2(&actions, channel, HANDOVER_FD) == 0)
        result = spawn_twice(arguments, variables, &actions);
    posix_spawn_file_actions_destroy(&actions);
    free(variables);
    return result;
}
