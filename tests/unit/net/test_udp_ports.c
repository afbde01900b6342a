#include "support.h"
#include "unit.h"

#include "net/socket.h"
#include "net/udp/ports.h"

#include <poll.h>
#include <unistd.h>

START_TEST(what_came_to_an_avoided_port_does_not_follow_the_socket)
{
    static struct udp_ports ports;
    struct port_pool *pool = udp_ports_find_pool(&ports, &(struct ip_list){0});
    union ip address = {.v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_DGRAM, 0);
    struct pollfd session = {socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0), POLLIN, 0};

    ck_assert_int_eq(bind(server, &address.sa, ip_length(&address)), 0);
    address = socket_local_address(server);
    port_pool_refresh(pool, 0);

    /* The socket keeps this port for its first draw. */
    int avoided = port_pool_connect(pool, session.fd, "", &address, 0);
    union ip own = socket_local_address(session.fd);
    udp_ports_release(&ports, (uint16_t)avoided, PORT_UNANSWERED, 0);
    ck_assert_int_eq(sendto(server, "late", 4, 0, &own.sa, ip_length(&own)), 4);
    ck_assert_int_eq(poll(&session, 1, -1), 1);

    ck_assert_int_ne(port_pool_connect(pool, session.fd, "", &address, 0), avoided);
    ck_assert_int_eq(poll(&session, 1, 0), 0);
    close(session.fd);
    close(server);
    udp_ports_clear(&ports);
}
END_TEST

UNIT_SUITE(udp_ports, what_came_to_an_avoided_port_does_not_follow_the_socket);
