#include "scopes.h"

#include <stdlib.h>

#include "macros.h"

static void free_scope(scope *self)
{
    team_free(&self->own_team);
    free(self);
}

static void place_members(scope *self, const tree *tree, const int *ranks)
{
    for (int i = 0; i < self->size && tree->child_count > 0; i++) {
        int child = tree_child_towards(tree, ranks[i]);

        if (child >= 0 && self->child_states[child] == OUTSIDE) {
            self->child_states[child] = ACTIVE;
            self->active_children++;
        }
    }
}

/* It starts with one reference. NULL if memory ran out. */
static scope *add(scopes *self, scope_id id, const int *ranks, int count)
{
    const tree *tree = self->tree;
    int rank = tree->everyone->rank;
    scope *added = calloc(1, sizeof *added + (size_t)tree->child_count);

    if (added != NULL && id == ROUNDEL_ALL_RANKS)
        added->team = tree->everyone;
    else if (added != NULL && find_rank(ranks, count, rank) >= 0)
        added->team = &added->own_team;

    if (added == NULL ||
        (added->team == &added->own_team &&
         !team_init(&added->own_team, tree->topology, ranks, count, rank)) ||
        (added->entry = names_intern(&self->table, &(key){.scope = id, .name = ""})) == NULL) {
        if (added != NULL)
            free_scope(added);
        self->out_of_memory = true;
        return NULL;
    }
    added->entry->holder = added;
    added->id = id;
    added->references = 1;
    added->size = count;
    place_members(added, tree, ranks);
    self->serves_others |= added->team == NULL && added->active_children > 0;
    return added;
}

bool scopes_init(scopes *self, const tree *tree)
{
    *self = (scopes){.tree = tree};
    self->everyone = add(self, ROUNDEL_ALL_RANKS, tree->everyone->members, tree->everyone->size);
    return self->everyone != NULL;
}

void scopes_free(scopes *self)
{
    for (size_t id = 0; id < self->table.by_id.count; id++) {
        const name *entry = names_find(&self->table, id);

        if (entry != NULL)
            free_scope(entry->holder);
    }
    names_free(&self->table);
}

/* A rank keeps its own pairs, for their count of unnamed operations. Other ranks' last only as long
 * as they are in use. */
static scope *add_pair(scopes *self, scope_id id)
{
    uint64_t sender = (id - SCOPE_PAIRS) / ROUNDEL_MAX_RANKS;
    uint64_t receiver = id % ROUNDEL_MAX_RANKS;
    int ranks[] = {(int)MIN(sender, receiver), (int)MAX(sender, receiver)};

    if (sender == receiver || MAX(sender, receiver) >= (uint64_t)self->tree->topology->size)
        return NULL;

    scope *pair = add(self, id, ranks, 2);
    if (pair != NULL && pair->team != NULL)
        pair->references++;
    return pair;
}

scope *scopes_open(scopes *self, scope_id id)
{
    const name *entry = id == ROUNDEL_ALL_RANKS
                            ? self->everyone->entry
                            : names_look_up(&self->table, &(key){.scope = id, .name = ""});

    if (entry == NULL)
        return id >= SCOPE_PAIRS ? add_pair(self, id) : NULL;

    scope *found = entry->holder;
    found->references++;
    return found;
}

void scopes_release(scopes *self, scope *scope)
{
    if (scope == NULL || --scope->references > 0)
        return;
    if (scope->entry != NULL)
        names_remove(&self->table, scope->entry);
    free_scope(scope);
}

int scopes_add_set(scopes *self, const int *ranks, int count)
{
    add(self, (scope_id)++self->sets_made, ranks, count);
    return self->sets_made;
}

void scopes_remove_set(scopes *self, scope *set)
{
    names_remove(&self->table, set->entry);
    set->entry = NULL;
    self->any_removed = true;
    scopes_release(self, set);
}
