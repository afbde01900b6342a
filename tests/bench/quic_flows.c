/*
 * The clients and the server of the QUIC benchmark, on one thread.
 *
 * quic_flows HOST PORT SERVER_HOST SERVER_PORT SECONDS SIZE BURST
 *
 * Each 1,200 bytes of the input are the Initial of a client, which the server answers with a
 * connection id. The clients then send bursts of packets with short headers, and the server echoes
 * them. It prints JSON.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

enum {
    CLIENTS_MAX = 100,
    INITIAL_BYTES = 1200,
    ID_BYTES = 16,
    BURST_BYTES_MAX = 65000,
};

struct client {
    int fd;
    uint8_t id[ID_BYTES];
    double sent_s;
    size_t awaited; /* bytes */
};

static const double patience_s = 0.05; /* after which a burst counts as lost */
static uint8_t buffer[BURST_BYTES_MAX];

static double now_s(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void set_option(int fd, int level, int name, int value)
{
    if (setsockopt(fd, level, name, &value, sizeof value) < 0)
        err(EXIT_FAILURE, "setsockopt");
}

static int open_socket(char **host_and_port, bool is_server)
{
    uint16_t port = (uint16_t)strtoul(host_and_port[1], NULL, 10);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    if (fd < 0 || inet_pton(AF_INET, host_and_port[0], &address.sin_addr) != 1 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){5, 0}, sizeof(struct timeval)) ||
        (is_server ? bind(fd, (struct sockaddr *)&address, sizeof address)
                   : connect(fd, (struct sockaddr *)&address, sizeof address)) < 0)
        err(EXIT_FAILURE, "%s:%u", host_and_port[0], port);
    set_option(fd, SOL_SOCKET, SO_RCVBUF, 4 << 20);
    set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
    return fd;
}

/* Sends the Initial in `buffer`. The answer is an empty Handshake packet. */
static void shake_hands(struct client *client, int server)
{
    uint8_t answer[8 + ID_BYTES] = {0xe0, 0, 0, 0, 1, 0, ID_BYTES};
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;

    if (getrandom(client->id, ID_BYTES, 0) < 0)
        err(EXIT_FAILURE, "getrandom");
    memcpy(answer + 7, client->id, ID_BYTES);
    if (send(client->fd, buffer, INITIAL_BYTES, 0) < 0 ||
        recvfrom(server, buffer, sizeof buffer, 0, (struct sockaddr *)&peer, &size) < 0 ||
        sendto(server, answer, sizeof answer, 0, (struct sockaddr *)&peer, size) < 0 ||
        recv(client->fd, buffer, sizeof buffer, 0) < 0)
        err(EXIT_FAILURE, "handshake");
}

static void send_burst(struct client *client, size_t size, size_t burst)
{
    for (size_t i = 0; i < burst; i++) {
        buffer[i * size] = 0x40;
        memcpy(buffer + i * size + 1, client->id, ID_BYTES);
    }
    client->awaited = size * burst;
    client->sent_s = now_s();
    send(client->fd, buffer, client->awaited, 0);
}

static void echo(int server)
{
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;

    for (ssize_t got; (got = recvfrom(server, buffer, sizeof buffer, MSG_DONTWAIT,
                                      (struct sockaddr *)&peer, &size)) > 0;)
        sendto(server, buffer, (size_t)got, 0, (struct sockaddr *)&peer, size);
}

int main(int argc, char **argv)
{
    static struct client clients[CLIENTS_MAX];
    size_t count = 0;
    size_t completed = 0;

    if (argc != 8)
        errx(EXIT_FAILURE, "see the comment at the top of quic_flows.c");

    int server = open_socket(argv + 3, true);
    size_t size = strtoul(argv[6], NULL, 10);
    size_t burst = strtoul(argv[7], NULL, 10);
    if (size <= ID_BYTES || size * burst > sizeof buffer)
        errx(EXIT_FAILURE, "SIZE or BURST is out of range");
    for (; count < CLIENTS_MAX && fread(buffer, INITIAL_BYTES, 1, stdin) == 1; count++) {
        clients[count].fd = open_socket(argv + 1, false);
        shake_hands(&clients[count], server);
        set_option(clients[count].fd, IPPROTO_UDP, UDP_SEGMENT, (int)size);
    }
    set_option(server, IPPROTO_UDP, UDP_SEGMENT, (int)size);

    double began_s = now_s();
    for (double ends_s = began_s + strtod(argv[5], NULL); now_s() < ends_s || completed == 0;) {
        for (struct client *client = clients; client < clients + count; client++) {
            ssize_t got = recv(client->fd, buffer, client->awaited, MSG_DONTWAIT);

            if (got > 0) {
                completed += (size_t)got / size;
                client->awaited -= (size_t)got;
            }
            if (client->awaited == 0 || now_s() - client->sent_s > patience_s)
                send_burst(client, size, burst);
        }
        echo(server);
    }
    printf("{\"completed\": %zu, \"rate\": %f}\n", completed,
           (double)completed / (now_s() - began_s));
    return EXIT_SUCCESS;
}
