#include "offload/tc.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/pkt_cls.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "offload/netlink.h"

/* libbpf names a filter after its program. */
#define FILTER_NAME "arknetd_offload:"

enum {
    PRIORITY = 65520, /* late, so that other filters see each packet first */
    REMOVALS_MAX = 256,
};

struct handles {
    uint32_t found[REMOVALS_MAX];
    size_t count;
};

int tc_claim_handle(uint32_t handle)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, FILTER_NAME "%x", handle);
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (bind(fd, (struct sockaddr *)&name, (socklen_t)size) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

static struct bpf_tc_hook ingress_of(uint32_t interface)
{
    struct bpf_tc_hook hook;

    /* libbpf refuses padding that is not zero. */
    memset(&hook, 0, sizeof hook);
    hook.sz = sizeof hook;
    hook.ifindex = (int)interface;
    hook.attach_point = BPF_TC_INGRESS;
    return hook;
}

int tc_attach(uint32_t interface, uint32_t handle, int program)
{
    struct bpf_tc_hook hook = ingress_of(interface);
    LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle, .priority = PRIORITY, .prog_fd = program);
    int error = bpf_tc_hook_create(&hook);

    if (!error || error == -EEXIST)
        error = bpf_tc_attach(&hook, &filter);
    return error == -EEXIST ? 0 : error;
}

static void note_if_ours(const struct nlmsghdr *message, void *context)
{
    struct handles *handles = context;
    const struct tcmsg *filter = NLMSG_DATA(message);
    const struct rtattr *name =
        netlink_find_nested(netlink_find(message, sizeof *filter, TCA_OPTIONS), TCA_BPF_NAME);

    if (name && RTA_PAYLOAD(name) >= sizeof FILTER_NAME && handles->count < REMOVALS_MAX &&
        memcmp(RTA_DATA(name), FILTER_NAME, strlen(FILTER_NAME)) == 0)
        handles->found[handles->count++] = filter->tcm_handle;
}

/* The qdisc stays, because removing it would take along a filter that has just been added. */
static void remove_from(int netlink, uint32_t interface)
{
    struct bpf_tc_hook hook = ingress_of(interface);
    struct tcmsg wanted = {.tcm_ifindex = (int)interface,
                           .tcm_parent = TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS),
                           .tcm_info = (uint32_t)PRIORITY << 16};
    struct netlink_request request;
    struct handles handles = {0};

    netlink_begin(&request, RTM_GETTFILTER, &wanted, sizeof wanted);
    request.header.nlmsg_flags |= NLM_F_DUMP;
    netlink_ask(netlink, &request, note_if_ours, &handles);
    for (size_t i = 0; i < handles.count; i++) {
        LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handles.found[i], .priority = PRIORITY);
        int claim = tc_claim_handle(handles.found[i]);

        if (claim < 0)
            continue;
        bpf_tc_detach(&hook, &filter);
        close(claim);
    }
}

void tc_remove_unclaimed(int netlink)
{
    struct if_nameindex *interfaces = if_nameindex();

    if (!interfaces)
        return;
    for (const struct if_nameindex *each = interfaces; each->if_index; each++)
        remove_from(netlink, each->if_index);
    if_freenameindex(interfaces);
}
