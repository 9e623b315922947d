/* TensorFlow's description of a cluster, which Kubeflow and Vertex AI also give. The chief, if
 * there is one, and then the workers are the ranks, and they meet at the first one's address. */
#include <jansson.h>
#include <string.h>

#include "launchers.h"
#include "macros.h"
#include "text.h"

#define refuse(fault, ...) fail(fault, ROUNDEL_ERROR_INVALID, "TF_CONFIG " __VA_ARGS__)

static const char *const training_roles[] = {"chief", "master", "worker"};

static size_t host_length(const char *address)
{
    const char *colon = strrchr(address, ':');

    return colon != NULL ? (size_t)(colon - address) : strlen(address);
}

static roundel_status meet_at(launch *self, const char *address, roundel_fault *fault)
{
    size_t length = host_length(address);
    int64_t port;

    if (address[length] == '\0' || !parse_integer(address + length + 1, 1, MAX_PORT, &port) ||
        !launch_read_address(self->address, address, length))
        return refuse(fault, "has the address %s; expected HOST:PORT", quote(address).string);
    self->ports = (port_range){(int)port, (int)port};
    self->source = "TF_CONFIG";
    return ROUNDEL_OK;
}

static roundel_status add_ranks(launch *self, const json_t *addresses, const char **first,
                                roundel_fault *fault)
{
    for (size_t i = 0; i < json_array_size(addresses); i++, self->size++) {
        const char *address = json_string_value(json_array_get(addresses, i));

        if (address == NULL)
            return refuse(fault, "has an address that is not a string");
        if (self->size == ROUNDEL_MAX_RANKS)
            return refuse(fault, "has more than %d workers", ROUNDEL_MAX_RANKS);
        *first = *first != NULL ? *first : address;
        self->one_host &= strncmp(address, *first, host_length(*first) + 1) == 0;
    }
    return ROUNDEL_OK;
}

/* Some programs write the index as a string. */
static bool read_index(const json_t *value, size_t count, int64_t *out)
{
    *out = json_integer_value(value);
    if (json_is_string(value))
        return parse_integer(json_string_value(value), 0, (int64_t)count - 1, out);
    return (value == NULL || json_is_integer(value)) && *out >= 0 && (size_t)*out < count;
}

static roundel_status read_cluster(launch *self, const json_t *cluster, const char *type,
                                   const json_t *index, roundel_fault *fault)
{
    const char *first = NULL;
    int64_t place;

    self->size = 0;
    self->rank = -1;
    self->one_host = true;
    for (size_t i = 0; i < COUNT_OF(training_roles); i++) {
        const json_t *addresses = json_object_get(cluster, training_roles[i]);

        if (addresses != NULL && !json_is_null(addresses) && !json_is_array(addresses))
            return refuse(fault, "must have a list of addresses as its \"%s\"", training_roles[i]);
        if (parse_is_word(type, training_roles[i])) {
            if (!read_index(index, json_array_size(addresses), &place))
                return refuse(fault, "lists %zu of type \"%s\", and task.index is not one of them",
                              json_array_size(addresses), training_roles[i]);
            self->rank = self->size + (int)place;
        }
        if (add_ranks(self, addresses, &first, fault) != ROUNDEL_OK)
            return fault->status;
    }
    if (self->rank < 0 || first == NULL)
        return refuse(fault, "has the task.type %s; only a chief and workers take part in a job",
                      quote(type).string);
    return self->size > 1 ? meet_at(self, first, fault) : ROUNDEL_OK;
}

/* An evaluator works beside the job, so it is one of its own. */
static roundel_status read_description(launch *self, const json_t *all, roundel_fault *fault)
{
    const json_t *cluster = json_object_get(all, "cluster");
    const json_t *task = json_object_get(all, "task");
    const char *type = json_string_value(json_object_get(task, "type"));

    if (!json_is_object(all) || (cluster != NULL && !json_is_object(cluster)))
        return refuse(fault, "must be an object, and so must its \"cluster\"");
    if (json_object_size(cluster) == 0 || (type != NULL && parse_is_word(type, "evaluator")))
        return ROUNDEL_OK;
    if (type == NULL)
        return refuse(fault, "has a cluster, but no task.type");
    return read_cluster(self, cluster, type, json_object_get(task, "index"), fault);
}

roundel_status tf_config_identify(launch *self, roundel_fault *fault)
{
    json_error_t error;
    json_t *all = json_loads(launch_variable("TF_CONFIG"), 0, &error);

    if (all == NULL)
        return refuse(fault, "is not JSON: at character %d, %s", error.position,
                      quote(error.text).string);

    roundel_status status = read_description(self, all, fault);
    json_decref(all);
    return status;
}
