/*
 * Why a datagram or a connection did not get to a server, and whose fault that is. Sessions and
 * checks all ask here, so that only evidence about a server counts against it.
 */
#pragma once

/* In rising order of weight. */
enum blame {
    BLAME_NOBODY, /* one packet was lost, and the next may pass */
    BLAME_LOCAL,  /* this machine lacks something, or forbids it */
    BLAME_ROUTE,  /* this machine has no way to the address, whatever state the server is in */
    BLAME_SERVER,
};

/* A zeroed one is a success. */
struct failure {
    int error; /* a negative errno */
    enum blame blame;
    const char *text; /* with the remedy, if there is one */
};

/* For what a call of ours has returned at once. Takes 0, as does the next one. */
struct failure failure_of_call(int error);

/* For what the kernel has reported later about a connection, and for our own time-outs. */
struct failure failure_of_connection(int error);

/* Empties the error queue of a UDP socket, and returns the weightiest ICMP message in it. */
struct failure failure_take_icmp(int fd);

/* For an answer that is wrong or missing. */
struct failure failure_of_server(const char *text);
