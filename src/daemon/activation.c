#include "daemon/activation.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

void activation_inherit(struct server *server)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(0, &names);

    if (count < 0)
        log_line(LOG_LEVEL_WARNING, "cannot take the sockets from systemd: %s", strerror(-count));
    for (int i = 0; i < count; i++) {
        int error = server_inherit(server, SD_LISTEN_FDS_START + i, names[i]);
        if (error) {
            log_line(LOG_LEVEL_WARNING, "cannot use the socket \"%s\" from systemd: %s", names[i],
                     error == -ESOCKTNOSUPPORT
                         ? "only ListenStream=, and ListenDatagram= with a port, can be served, "
                           "and with Accept=no"
                         : strerror(-error));
            close(SD_LISTEN_FDS_START + i);
        }
        free(names[i]);
    }
    free(names);
}
