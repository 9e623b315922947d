#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "descriptor.h"
#include "link.h"

static roundel_status shm_probe(roundel_fault *fault)
{
    int file = shm_create_file();

    if (file < 0)
        return fail_errno(fault, "cannot create shared memory");
    descriptor_close(&file);
    return ROUNDEL_OK;
}

static void shm_close(roundel_link *link)
{
    for (int i = 0; i < link->count; i++)
        descriptor_close(&link->neighbours[i].socket);
    for (int channel = 0; link->outboxes != NULL && channel < link->channels; channel++) {
        free(link->outboxes[channel].loans);
        free(link->outboxes[channel].trays);
    }
    descriptor_close(&link->listener);
    descriptor_close(&link->epoll);
    if (link->memory != NULL)
        munmap(link->memory, link->region_bytes * (size_t)link->count);
    free(link->outboxes);
    free(link->ducts);
    free(link->indices);
    free(link->neighbours);
    free(link);
}

/* Returns the most ranks on any host, or 0 if memory ran out. */
static int find_neighbours(roundel_link *link, const roundel_link_config *config)
{
    int host = config->hosts[config->rank];
    int *populations = calloc((size_t)config->size, sizeof(int));
    int largest = 0;

    if (populations == NULL)
        return 0;
    for (int rank = 0; rank < config->size; rank++) {
        int population = ++populations[config->hosts[rank]];

        largest = MAX(largest, population);
    }
    free(populations);

    link->neighbours = calloc((size_t)config->size, sizeof(neighbour));
    link->indices = calloc((size_t)config->size, sizeof(int));
    if (link->neighbours == NULL || link->indices == NULL)
        return 0;
    for (int rank = 0; rank < config->size; rank++) {
        link->indices[rank] = config->hosts[rank] == host ? link->count : -1;
        if (config->hosts[rank] == host)
            link->neighbours[link->count++] = (neighbour){.rank = rank, .socket = -1};
    }
    link->own = shm_neighbour(link, config->rank);
    return largest;
}

static roundel_status shm_open_link(const roundel_link_config *config, roundel_card *card,
                                    roundel_link **out, roundel_fault *fault)
{
    roundel_link *link = malloc(sizeof *link);

    if (link == NULL)
        return fail_no_memory(fault);
    *link = (roundel_link){
        .channels = config->channels, .job_size = config->size, .listener = -1, .epoll = -1};
    memcpy(&link->key, config->key, sizeof link->key);

    int largest_host = find_neighbours(link, config);
    roundel_status status = largest_host > 0 && shm_lay_out(link, largest_host)
                                ? shm_listen(link, card, fault)
                                : fail_no_memory(fault);
    if (status == ROUNDEL_OK)
        *out = link;
    else
        shm_close(link);
    return status;
}

static size_t shm_window(const roundel_link *link)
{
    return link->window;
}

static size_t shm_footprint(const roundel_link *link)
{
    return link->region_bytes;
}

static const mapping messages = {shm_reserve, shm_commit, shm_peek, shm_release};

const roundel_transport shm_transport = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "shm",
    .local_only = 1,
    .probe = shm_probe,
    .open = shm_open_link,
    .connect = shm_connect,
    .connect_rounds = SHM_CONNECT_ROUNDS,
    .close = shm_close,
    .window = shm_window,
    .footprint = shm_footprint,
    .write = shm_write,
    .read = shm_read,
    .mapping = &messages,
    .poll = shm_poll,
    .arm = shm_arm,
    .disarm = shm_disarm,
};
