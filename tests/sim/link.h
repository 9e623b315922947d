/* One rank's end of the network. Ranks and their programs do not see inside it. */
#ifndef SIM_LINK_H
#define SIM_LINK_H

#include "network.h"

/* A buffer that counts against its lender's window until every reader has released it. */
typedef struct shared_buffer {
    int readers;
} shared_buffer;

typedef struct packet {
    struct packet *next;
    int64_t arrival;
    shared_buffer *shared_buffer;
    size_t bytes;
    size_t taken;
    unsigned char data[];
} packet;

/* One direction of one channel. */
typedef struct stream {
    packet *head;
    packet *tail;
    /* What the one engine has written and the other has not read. */
    size_t unread;
    bool used;
    /* The writer's end of the connection, if it has sessions. Packets then hold its wire bytes. */
    struct session *session;
} stream;

struct roundel_link {
    network *network;
    int rank;
    bool closed;
    /* For each peer, a stream to it on each channel. NULL until either end tries one. */
    stream **outgoing;
    /* A message that serves as the room instead, or NULL. */
    const void *reused;
    size_t shared_bytes[NETWORK_CHANNELS];
    unsigned char *room;
    traffic traffic;
};

/* It may be closed already. */
void link_close(roundel_link *link);

#endif
