/* What a rank says that it has submitted under one key: the signatures of one operation or of a
 * grouped submit, or else why it had to refuse its own. Equal units have equal bytes, so most of
 * negotiation never decodes one. */
#ifndef NEGOTIATION_UNITS_H
#define NEGOTIATION_UNITS_H

#include "model/request.h"
#include "model/wire.h"

enum {
    MAX_UNIT_BYTES = 8 << 20,
    MAX_SUBJECT_BYTES = 255
};

/* `first` leads `unit_length` requests. If any has failed, the unit is a refusal. */
void put_unit(buffer *out, const request *first);

/* Starts reading a unit, and returns its number of operations. After 0, get_fault() follows. */
size_t get_unit_length(reader *in);

/* One operation of a unit. Its signature points into it, and into the unit's bytes. */
typedef struct entry {
    signature signature;
    int64_t shape[ROUNDEL_MAX_DIMENSIONS];
    /* The first one's name is the key. Of the others', only a hash travels. */
    uint32_t name_hash;
} entry;

/* False if it is malformed. */
bool get_entry(reader *in, entry *out);

#endif
