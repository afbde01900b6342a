#include "config/check.h"

#include <openssl/ssl.h>
#include <stdlib.h>

const struct probe_config *check_config_probe(const struct check_config *check)
{
    static const struct probe_config only_connect;

    return check->probe ? check->probe : &only_connect;
}

bool check_config_is_udp(const struct check_config *check, bool endpoint_serves_udp)
{
    enum config_transport transport = check_config_probe(check)->transport;

    return transport == CONFIG_TRANSPORT_INHERITED ? endpoint_serves_udp
                                                   : transport == CONFIG_TRANSPORT_UDP;
}

struct probe_config *probe_config_hold(struct probe_config *probe)
{
    if (probe)
        probe->references++;
    return probe;
}

void probe_config_release(struct probe_config *probe)
{
    if (!probe || --probe->references > 0)
        return;
    probe_config_clear(probe);
    free(probe);
}

void probe_config_clear(struct probe_config *probe)
{
    for (unsigned i = 0; i < probe->step_count; i++) {
        free(probe->steps[i].send.bytes);
        free(probe->steps[i].expect.bytes);
    }
    free(probe->steps);
    free(probe->subject);
    free(probe->host);
    free(probe->statuses);
    SSL_CTX_free(probe->tls);
    free(probe->tls_server_name);
}
