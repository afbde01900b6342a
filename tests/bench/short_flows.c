/*
 * The clients and the servers of the short-flow benchmarks, on one thread.
 *
 * short_flows queries|one-way HOST PORT SERVER_HOST SERVER_PORT SECONDS COUNT
 *
 * It stops after SECONDS or after COUNT messages, and prints JSON. Queries are echoed at
 * SERVER_PORT. One-way datagrams are collected there and at the next two ports.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

enum {
    CLIENTS = 2000,
    QUERIES_IN_FLIGHT = 64,
    QUERY_BYTES = 64,
    SENDERS = 16,
    COLLECTORS = 3,
    LINES_IN_FLIGHT = 256,
    LINE_BYTES_MIN = 100,
    LINE_BYTES_MAX = 300,
    BATCH = 32,
};

static const double patience_s = 0.05; /* after which what is in flight counts as lost */

static struct {
    struct mmsghdr headers[BATCH];
    struct iovec vectors[BATCH];
    struct sockaddr_in peers[BATCH];
    char bytes[BATCH][LINE_BYTES_MAX];
} batch;

static struct {
    double ends_s;
    uint64_t wanted;
    uint64_t completed;
    uint64_t lost;
} run;

static double now_s(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int open_socket(const char *host, long port, bool is_server)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);

    if (fd < 0 || inet_pton(AF_INET, host, &address.sin_addr) != 1 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){4 << 20}, sizeof(int)) < 0 ||
        (is_server ? bind(fd, (struct sockaddr *)&address, sizeof address)
                   : connect(fd, (struct sockaddr *)&address, sizeof address)) < 0)
        err(EXIT_FAILURE, "%s:%ld", host, port);
    return fd;
}

static void prepare(unsigned index, size_t size, bool has_peer)
{
    batch.vectors[index] = (struct iovec){batch.bytes[index], size};
    batch.headers[index].msg_hdr = (struct msghdr){
        .msg_name = has_peer ? &batch.peers[index] : NULL,
        .msg_namelen = has_peer ? sizeof batch.peers[index] : 0,
        .msg_iov = &batch.vectors[index],
        .msg_iovlen = 1,
    };
}

static unsigned receive_batch(int fd, size_t size)
{
    for (unsigned i = 0; i < BATCH; i++)
        prepare(i, size, true);

    int count = recvmmsg(fd, batch.headers, BATCH, 0, NULL);
    return count < 0 ? 0 : (unsigned)count;
}

/* The clients take turns, so their replies come in nearly the order in which they are awaited. */
static void ask(const int *clients, int server)
{
    uint64_t sent = 0;
    uint64_t awaited = 0;
    double progress_s = now_s();

    while (awaited < sent || (now_s() < run.ends_s && sent < run.wanted)) {
        double now = now_s();
        uint64_t message[QUERY_BYTES / sizeof(uint64_t)] = {0};

        while (sent - awaited < QUERIES_IN_FLIGHT && now < run.ends_s && sent < run.wanted) {
            message[0] = sent;
            send(clients[sent++ % CLIENTS], message, sizeof message, 0);
        }

        unsigned count = receive_batch(server, QUERY_BYTES);
        if (count > 0)
            sendmmsg(server, batch.headers, count, 0);
        while (awaited < sent && recv(clients[awaited % CLIENTS], message, sizeof message, 0) > 0) {
            if (message[0] % CLIENTS != awaited % CLIENTS)
                errx(EXIT_FAILURE, "a reply reached the wrong client");
            run.completed += message[0] == awaited;
            awaited += message[0] == awaited;
            progress_s = now;
        }
        if (now - progress_s > patience_s && awaited < sent) {
            run.lost++;
            awaited++;
            progress_s = now;
        }
    }
}

/* The lines differ in length, as those of a log do, so few of them can be segmented together. */
static void report(const int *senders, const int *collectors)
{
    uint64_t sent = 0;
    double progress_s = now_s();

    while (run.completed + run.lost < sent || (now_s() < run.ends_s && sent < run.wanted)) {
        double now = now_s();

        if (sent + BATCH <= run.completed + run.lost + LINES_IN_FLIGHT && now < run.ends_s) {
            for (unsigned i = 0; i < BATCH; i++)
                prepare(i,
                        LINE_BYTES_MIN +
                            (sent + i) * 2654435761U % 65521 % (LINE_BYTES_MAX - LINE_BYTES_MIN),
                        false);
            sendmmsg(senders[sent / BATCH % SENDERS], batch.headers, BATCH, 0);
            sent += BATCH;
        }
        for (unsigned i = 0; i < COLLECTORS; i++) {
            unsigned count = receive_batch(collectors[i], LINE_BYTES_MAX);
            run.completed += count;
            progress_s = count > 0 ? now : progress_s;
        }
        if (now - progress_s > patience_s) {
            run.lost = sent - run.completed;
            progress_s = now;
        }
    }
}

int main(int argc, char **argv)
{
    static int clients[CLIENTS];
    int servers[COLLECTORS];

    if (argc != 8)
        errx(EXIT_FAILURE, "see the comment at the top of short_flows.c");

    bool asks = strcmp(argv[1], "queries") == 0;
    for (int i = 0; i < (asks ? CLIENTS : SENDERS); i++)
        clients[i] = open_socket(argv[2], strtol(argv[3], NULL, 10), false);
    for (int i = 0; i < COLLECTORS; i++)
        servers[i] = open_socket(argv[4], strtol(argv[5], NULL, 10) + i, true);

    double began_s = now_s();
    run.ends_s = began_s + strtod(argv[6], NULL);
    run.wanted = strtoull(argv[7], NULL, 10);
    if (asks)
        ask(clients, servers[0]);
    else
        report(clients, servers);
    printf("{\"completed\": %llu, \"lost\": %llu, \"rate\": %f}\n",
           (unsigned long long)run.completed, (unsigned long long)run.lost,
           (double)run.completed / (now_s() - began_s));
    return EXIT_SUCCESS;
}
