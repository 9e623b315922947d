/* What a rank says that it has submitted under one key: the signatures of one operation or of a
 * grouped submit, or else why it had to refuse its own. Equal op groups have equal bytes, so most
 * of negotiation never decodes one. */
#ifndef NEGOTIATION_OP_GROUP_H
#define NEGOTIATION_OP_GROUP_H

#include "model/request.h"
#include "wire.h"

enum {
    MAX_OP_GROUP_BYTES = 8 << 20,
    MAX_SUBJECT_BYTES = 255
};

/* `first` leads `group_length` requests. If any has failed, the op group is a refusal. */
void put_op_group(buffer *out, const request *first);

/* A hash of its key and of all that put_op_group() writes, or 0 for a refusal. */
uint64_t op_group_digest(const request *first);

/* Starts reading an op group, and returns its number of operations. After 0, get_fault() follows.
 */
size_t get_op_group_length(reader *in);

/* One operation of an op group. Its signature points into it, and into the op group's bytes. */
typedef struct decoded_op {
    signature signature;
    int64_t shape[ROUNDEL_MAX_DIMENSIONS];
    /* The first one's name is the key. Of the others', only a hash travels. */
    uint32_t name_hash;
} decoded_op;

/* False if it is malformed. */
bool get_op(reader *in, decoded_op *out);

#endif
