/* Questions to the kernel's rtnetlink. It answers within the call, so none of these waits. */
#pragma once

#include <linux/rtnetlink.h>
#include <stddef.h>
#include <stdint.h>

struct netlink_request {
    struct nlmsghdr header;
    char body[192];
};

typedef void netlink_visit(const struct nlmsghdr *message, void *context);

/* Returns the socket, or a negative errno. One thread at a time may use it. */
int netlink_open(void);

void netlink_begin(struct netlink_request *request, uint16_t type, const void *body, size_t size);
void netlink_add(struct netlink_request *request, uint16_t type, const void *value, size_t size);

/* Visits the answer, or with NLM_F_DUMP each of them. Returns 0 or a negative errno. */
int netlink_ask(int fd, const struct netlink_request *request, netlink_visit *visit, void *context);

/* The attribute after a body of that size, or within `parent`. Both return NULL for none. */
const struct rtattr *netlink_find(const struct nlmsghdr *message, size_t body_size, uint16_t type);
const struct rtattr *netlink_find_nested(const struct rtattr *parent, uint16_t type);

/* 0 for NULL. */
uint32_t netlink_number(const struct rtattr *attribute);
