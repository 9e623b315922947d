#include "descendants.h"

#include <stdlib.h>
#include <unistd.h>

static bool is_excluded(const exclusions *excluded, const process *item)
{
    return id_list_has(&excluded->ids, item->id) ||
           (excluded->session != 0 && item->session == excluded->session);
}

/* Moves the children of `parent` up behind the first `found` items, and returns the new total. */
static size_t gather_children(process_list *list, size_t found, pid_t parent,
                              const exclusions *excluded)
{
    for (size_t i = found; i < list->count; i++) {
        process item = list->items[i];

        if (item.parent == parent && !is_excluded(excluded, &item)) {
            list->items[i] = list->items[found];
            list->items[found++] = item;
        }
    }
    return found;
}

int descendants_signal(int number, const exclusions *excluded)
{
    process_list list = {0};
    int living = -1;

    if (process_list_read(&list)) {
        size_t found = gather_children(&list, 0, getpid(), excluded);

        living = 0;
        for (size_t i = 0; i < found; i++) {
            const process *each = &list.items[i];
            int sent = number != WAKE_STOPPED ? number : each->is_stopped ? SIGCONT : 0;

            /* A zombie gets the signal too: its other threads may still be running. */
            if (kill(each->id, sent) == 0 && !each->is_zombie)
                living++;
            found = gather_children(&list, found, each->id, excluded);
        }
    }
    free(list.items);
    return living;
}

static bool signal_handlers(const process_list *list, const process *top, int number, size_t depth)
{
    bool is_sent = false;

    if (top->is_zombie || depth > list->count)
        return false;
    if (process_handles(top, number))
        return kill(top->id, number) == 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].parent == top->id &&
            signal_handlers(list, &list->items[i], number, depth + 1))
            is_sent = true;
    return is_sent;
}

bool descendants_signal_handlers(const process_list *list, const process *top, int number)
{
    return signal_handlers(list, top, number, 0);
}

static bool is_frozen(const process_list *list, pid_t id, size_t depth)
{
    bool has_child = false;

    /* The list is not of one instant, so an id that was used again could make a circle. */
    if (depth > list->count)
        return false;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].id == id && list->items[i].is_stopped)
            return true;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].parent != id || list->items[i].is_zombie)
            continue;
        if (!is_frozen(list, list->items[i].id, depth + 1))
            return false;
        has_child = true;
    }
    return has_child;
}

bool descendant_is_frozen(pid_t id)
{
    process_list list = {0};
    bool found = process_list_read(&list) && is_frozen(&list, id, 0);

    free(list.items);
    return found;
}
