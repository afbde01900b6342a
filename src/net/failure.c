#include "net/failure.h"

#include "base/macros.h"
#include "net/system_limits.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include <linux/errqueue.h>
#include <stdbool.h>

enum {
    ANY_CODE = -1,
    ICMP6_SOURCE_REFUSED = 5, /* by an ingress or egress policy; RFC 4443 */
    QUEUED_ERRORS_MAX = 1024, /* in one call, so that a flood cannot keep us at it */
};

#define FORBIDDEN "a firewall, a route or a security policy of this machine forbids it"
#define NO_ROUTE "this machine has no route to it"

/* An errno that is not here is this machine's, since no packet from a server can cause it. */
static const struct errno_rule {
    int number;
    enum blame at_once;
    enum blame later;
    const char *text; /* unless the server is to blame */
} errno_rules[] = {
    {ECONNREFUSED, BLAME_SERVER, BLAME_SERVER, NULL},
    {ECONNRESET, BLAME_SERVER, BLAME_SERVER, NULL},
    {EPIPE, BLAME_SERVER, BLAME_SERVER, NULL},
    {ETIMEDOUT, BLAME_SERVER, BLAME_SERVER, NULL},
    {EHOSTDOWN, BLAME_SERVER, BLAME_SERVER, NULL},
    {ENONET, BLAME_SERVER, BLAME_SERVER, NULL},
    {ENOPROTOOPT, BLAME_SERVER, BLAME_SERVER, NULL},
    /* A unix socket that is missing, or is of another type. */
    {ENOENT, BLAME_SERVER, BLAME_SERVER, NULL},
    {ENOTDIR, BLAME_SERVER, BLAME_SERVER, NULL},
    {EPROTOTYPE, BLAME_SERVER, BLAME_SERVER, NULL},
    /* At once these come from our own routing table, and later from a router on the way. */
    {ENETUNREACH, BLAME_ROUTE, BLAME_SERVER, NO_ROUTE},
    {EHOSTUNREACH, BLAME_ROUTE, BLAME_SERVER, NO_ROUTE},
    {EACCES, BLAME_ROUTE, BLAME_SERVER,
     "permission denied by this machine: check the socket file's mode, or the routes"},
    {ENETDOWN, BLAME_ROUTE, BLAME_ROUTE, NO_ROUTE},
    {ENODEV, BLAME_ROUTE, BLAME_ROUTE,
     "this machine lacks the interface to send through; check its interfaces, and the key "
     "source_interface"},
    {EINVAL, BLAME_ROUTE, BLAME_LOCAL, NO_ROUTE " from the source address"},
    {EAFNOSUPPORT, BLAME_ROUTE, BLAME_ROUTE, "this machine lacks that version of IP"},
    {EADDRNOTAVAIL, BLAME_ROUTE, BLAME_ROUTE,
     "this machine lacks the address to send from; check its addresses, and the key source"},
    {EPERM, BLAME_LOCAL, BLAME_LOCAL, FORBIDDEN},
    {EADDRINUSE, BLAME_LOCAL, BLAME_LOCAL, "out of local ports; " PORTS_REMEDY},
    {EMFILE, BLAME_LOCAL, BLAME_LOCAL, "out of descriptors; " DESCRIPTORS_REMEDY},
    {ENFILE, BLAME_LOCAL, BLAME_LOCAL, "the machine is out of descriptors; raise fs.file-max"},
    {ENOSPC, BLAME_LOCAL, BLAME_LOCAL, "out of epoll watches; raise fs.epoll.max_user_watches"},
    {ENOMEM, BLAME_LOCAL, BLAME_LOCAL, "out of memory"},
    {ENOBUFS, BLAME_LOCAL, BLAME_LOCAL,
     "a queue or the neighbour table of this machine is full; see txqueuelen and gc_thresh3"},
    {EAGAIN, BLAME_LOCAL, BLAME_LOCAL, "the send buffer is full; raise net.core.wmem_max"},
    {EMSGSIZE, BLAME_NOBODY, BLAME_NOBODY, NULL},
    {EPROTO, BLAME_NOBODY, BLAME_NOBODY, NULL},
    {EOPNOTSUPP, BLAME_NOBODY, BLAME_NOBODY, NULL},
};

/* The first that fits applies. Any other message is about one packet. */
static const struct icmp_rule {
    int origin;
    int type;
    int code;
    enum blame blame;
    const char *text;
} icmp_rules[] = {
    {SO_EE_ORIGIN_ICMP, ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, BLAME_NOBODY, NULL},
    {SO_EE_ORIGIN_ICMP, ICMP_DEST_UNREACH, ICMP_SR_FAILED, BLAME_NOBODY, NULL},
    {SO_EE_ORIGIN_ICMP, ICMP_DEST_UNREACH, ANY_CODE, BLAME_SERVER, NULL},
    {SO_EE_ORIGIN_ICMP, ICMP_TIME_EXCEEDED, ICMP_EXC_TTL, BLAME_SERVER, NULL},
    {SO_EE_ORIGIN_ICMP, ICMP_TIME_EXCEEDED, ANY_CODE, BLAME_NOBODY, "a fragment was lost"},
    {SO_EE_ORIGIN_ICMP6, ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_BEYONDSCOPE, BLAME_ROUTE,
     "our source address is of too small a scope; set the key source"},
    {SO_EE_ORIGIN_ICMP6, ICMP6_DST_UNREACH, ICMP6_SOURCE_REFUSED, BLAME_ROUTE,
     "a router refuses our source address; set the key source"},
    {SO_EE_ORIGIN_ICMP6, ICMP6_DST_UNREACH, ANY_CODE, BLAME_SERVER, NULL},
    {SO_EE_ORIGIN_ICMP6, ICMP6_TIME_EXCEEDED, ICMP6_TIME_EXCEED_TRANSIT, BLAME_SERVER, NULL},
    {SO_EE_ORIGIN_ICMP6, ICMP6_TIME_EXCEEDED, ANY_CODE, BLAME_NOBODY, "a fragment was lost"},
};

static struct failure make(int error, enum blame blame, const char *text)
{
    return (struct failure){error, blame, text && blame != BLAME_SERVER ? text : strerror(-error)};
}

static struct failure judge_errno(int error, bool at_once)
{
    if (!error)
        return (struct failure){0};
    for (size_t i = 0; i < ARRAY_LENGTH(errno_rules); i++) {
        const struct errno_rule *rule = &errno_rules[i];
        if (rule->number == -error)
            return make(error, at_once ? rule->at_once : rule->later, rule->text);
    }
    return make(error, BLAME_LOCAL, NULL);
}

struct failure failure_of_call(int error)
{
    return judge_errno(error, true);
}

struct failure failure_of_connection(int error)
{
    return judge_errno(error, false);
}

static struct failure failure_of_icmp(const struct sock_extended_err *message)
{
    int error = -(int)message->ee_errno;

    for (size_t i = 0; i < ARRAY_LENGTH(icmp_rules); i++) {
        const struct icmp_rule *rule = &icmp_rules[i];
        if (rule->origin == message->ee_origin && rule->type == message->ee_type &&
            (rule->code == ANY_CODE || rule->code == message->ee_code))
            return make(error, rule->blame, rule->text);
    }
    return make(error, BLAME_NOBODY, NULL);
}

static bool is_extended_error(const struct cmsghdr *item)
{
    return (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_RECVERR) ||
           (item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_RECVERR);
}

struct failure failure_take_icmp(int fd)
{
    struct failure worst = {0};

    for (int i = 0; i < QUEUED_ERRORS_MAX; i++) {
        _Alignas(struct cmsghdr) char control[256];
        struct msghdr header = {.msg_control = control, .msg_controllen = sizeof control};
        struct sock_extended_err message = {0};

        if (recvmsg(fd, &header, MSG_ERRQUEUE) < 0)
            break;
        for (struct cmsghdr *item = CMSG_FIRSTHDR(&header); item; item = CMSG_NXTHDR(&header, item))
            if (is_extended_error(item))
                memcpy(&message, CMSG_DATA(item), sizeof message);
        /* A local error was returned by the send that caused it, too. */
        if (message.ee_origin != SO_EE_ORIGIN_ICMP && message.ee_origin != SO_EE_ORIGIN_ICMP6)
            continue;
        struct failure failure = failure_of_icmp(&message);
        if (failure.blame >= worst.blame)
            worst = failure;
    }
    return worst;
}

struct failure failure_of_server(const char *text)
{
    return (struct failure){-EPROTO, BLAME_SERVER, text};
}
