/* The arena's public functions. */
#include <sys/mman.h>
#include <unistd.h>

#include "error.h"
#include "group.h"

/* It has a private page in front of the memory. */
typedef struct header {
    roundel_group *group;
    size_t bytes;
} header;

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

roundel_status roundel_arena_allocate(roundel_group *group, size_t bytes, void **out)
{
    size_t page = page_bytes();
    roundel_fault fault;

    if (group == NULL || out == NULL)
        return refuse("roundel_arena_allocate: %s is NULL", group == NULL ? "group" : "out");
    *out = NULL;
    if (bytes > ARENA_BYTES_PER_RANK)
        return refuse("roundel_arena_allocate: %zu bytes are more than the limit of %zu TiB", bytes,
                      ARENA_BYTES_PER_RANK >> 40);
    if (group_check_process(group) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;

    /* Being private memory at first, it is refused if the machine has no room for it. */
    size_t whole = ROUND_UP(MAX(bytes, 1), page);
    header *front =
        mmap(NULL, page + whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (front != MAP_FAILED &&
        arena_share(&group->engine.lanes.arena, (char *)front + page, whole)) {
        group_retain(group);
        *front = (header){group, whole};
        *out = (char *)front + page;
        return ROUNDEL_OK;
    }
    fault_set_from_errno(&fault, "cannot allocate %zu bytes in the arena", bytes);
    fault.status = ROUNDEL_ERROR_NO_MEMORY;
    if (front != MAP_FAILED)
        (void)munmap(front, page + whole);
    return report_fault(&fault);
}

/* A forked child only drops its view of the parent's memory. */
void roundel_arena_free(void *memory)
{
    if (memory == NULL)
        return;

    header *front = (header *)(void *)((char *)memory - page_bytes());
    if (group_is_own(front->group)) {
        arena_unshare(&front->group->engine.lanes.arena, memory);
        group_release(front->group);
    }
    (void)munmap(front, page_bytes() + front->bytes);
}
