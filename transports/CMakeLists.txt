add_library(roundel_transports OBJECT
    shm/distance.c shm/doorbell.c shm/meeting.c shm/memory.c shm/rings.c shm/shm.c
    tcp/connection.c tcp/handshake.c tcp/stream.c tcp/tcp.c)
target_link_libraries(roundel_transports PUBLIC roundel_support PkgConfig::LIBUV)
