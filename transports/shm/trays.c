/* Buffers that change hands with their messages.
 *
 * Writing to a line that a peer has read means taking it back first, which between chiplets costs
 * several times as much as the data's own journey. So the reader keeps the tray, which is now in
 * its cache, and writes its next message there. Each line then crosses once for each message.
 *
 * Nobody waits for a tray. Where data flows one way they collect at the far end, and the outbox
 * serves until some come back. */
#include <stdlib.h>

#include "link.h"

static size_t trays_in_region(const roundel_link *link)
{
    return link->trays_each * (size_t)(link->channels - 1);
}

bool shm_deal_trays(roundel_link *link)
{
    size_t next = (size_t)(link->own - link->neighbours) * trays_in_region(link);

    for (int channel = ROUNDEL_CONTROL_CHANNEL + 1; channel < link->channels; channel++) {
        outbox *outbox = &link->outboxes[channel];

        outbox->trays = calloc(link->trays_each * (size_t)link->count, sizeof(uint32_t));
        if (outbox->trays == NULL)
            return false;
        while (outbox->tray_count < link->trays_each)
            outbox->trays[outbox->tray_count++] = (uint32_t)next++;
    }
    return true;
}

char *shm_tray_memory(const roundel_link *link, uint32_t tray)
{
    uint32_t each = (uint32_t)trays_in_region(link);

    return link->memory + tray / each * link->region_bytes + link->tray_offset +
           tray % each * link->tray_bytes;
}
