/* The process sets, and the pairs that send to each other, as one rank knows them. Every rank
 * learns of a set from the same response, and so before anyone below it can use the set. */
#ifndef NEGOTIATION_SCOPES_H
#define NEGOTIATION_SCOPES_H

#include "control/tree.h"
#include "names.h"

/* How the ranks below one child stand in a scope. */
typedef enum child_state {
    OUTSIDE,
    ACTIVE,
    JOINED
} child_state;

/* What ranks say when they join, merged on the way up. */
typedef struct join_info {
    int last_rank;
    /* The most unnamed operations that any has submitted. All go on counting from there. */
    uint64_t unnamed;
} join_info;

typedef struct scope {
    scope_id id;
    int references;
    /* NULL once it has been removed. */
    name *entry;
    int size;

    /* For the member. `team` is NULL unless this rank is in the scope. */
    const team *team;
    team own_team;
    uint64_t unnamed;
    int ordered_pending;
    /* This rank's request to remove the set, while it is pending. */
    const request *removal;
    request *joining;

    /* For the aggregator. */
    int active_children;
    /* Keys that this rank itself has announced, and some child has not. */
    int own_unmatched;
    join_info joins;
    unsigned char child_states[];
} scope;

typedef struct scopes {
    const tree *tree;
    name_table table;
    scope *everyone;
    int sets_made;
    /* Ranks below this one negotiate operations that it has no part in. */
    bool serves_others;
    /* A set has been removed. The caller clears it. */
    bool any_removed;
    bool out_of_memory;
} scopes;

/* False if memory ran out; free it all the same. */
bool scopes_init(scopes *self, const tree *tree);
void scopes_free(scopes *self);

/* Returns a new reference, or NULL if there is no such scope or memory ran out. */
scope *scopes_open(scopes *self, scope_id id);
void scopes_release(scopes *self, scope *scope);

/* `ranks` ascend. Returns the set's id. */
int scopes_add_set(scopes *self, const int *ranks, int count);
void scopes_remove_set(scopes *self, scope *set);

#endif
