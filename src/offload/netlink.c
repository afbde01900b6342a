#include "offload/netlink.h"

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>

enum {
    ANSWER_BYTES = 8192
};

int netlink_open(void)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    return fd < 0 ? -errno : fd;
}

static void append(struct netlink_request *request, const void *bytes, size_t size)
{
    assert(request->header.nlmsg_len + size <= sizeof *request);
    memcpy((char *)request + request->header.nlmsg_len, bytes, size);
    request->header.nlmsg_len += (uint32_t)NLMSG_ALIGN(size);
}

void netlink_begin(struct netlink_request *request, uint16_t type, const void *body, size_t size)
{
    *request = (struct netlink_request){
        .header = {.nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST}};
    append(request, body, size);
}

void netlink_add(struct netlink_request *request, uint16_t type, const void *value, size_t size)
{
    struct rtattr attribute = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = type};

    append(request, &attribute, sizeof attribute);
    append(request, value, size);
}

int netlink_ask(int fd, const struct netlink_request *request, netlink_visit *visit, void *context)
{
    _Alignas(struct nlmsghdr) char answer[ANSWER_BYTES];

    if (send(fd, request, request->header.nlmsg_len, 0) < 0)
        return -errno;
    for (;;) {
        ssize_t size = recv(fd, answer, sizeof answer, 0);

        if (size < 0)
            return -errno;
        for (size_t at = 0; at + NLMSG_HDRLEN <= (size_t)size;) {
            const struct nlmsghdr *message = (const void *)(answer + at);

            if (message->nlmsg_len > (size_t)size - at)
                return -EMSGSIZE;
            /* Both begin with the error. */
            if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE)
                return *(const int *)NLMSG_DATA(message);
            visit(message, context);
            if (!(request->header.nlmsg_flags & NLM_F_DUMP))
                return 0;
            at += NLMSG_ALIGN(message->nlmsg_len);
        }
    }
}

static const struct rtattr *find(const void *start, size_t at, size_t end, uint16_t type)
{
    while (at + sizeof(struct rtattr) <= end) {
        const struct rtattr *attribute = (const void *)((const char *)start + at);

        if ((attribute->rta_type & NLA_TYPE_MASK) == type)
            return attribute;
        at += RTA_ALIGN(attribute->rta_len);
    }
    return NULL;
}

const struct rtattr *netlink_find(const struct nlmsghdr *message, size_t body_size, uint16_t type)
{
    return find(message, NLMSG_SPACE(body_size), message->nlmsg_len, type);
}

const struct rtattr *netlink_find_nested(const struct rtattr *parent, uint16_t type)
{
    return parent ? find(parent, sizeof *parent, parent->rta_len, type) : NULL;
}

uint32_t netlink_number(const struct rtattr *attribute)
{
    return attribute ? *(const uint32_t *)RTA_DATA(attribute) : 0;
}
