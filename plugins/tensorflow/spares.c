#include "spares.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    /* From here on, the C library maps and unmaps. */
    SMALLEST_BYTES = 128 << 10,
    MOST_BYTES_KEPT = 512 << 20,
    ALIGNMENT = 64
};

/* It lies at the start of the memory that it describes. */
typedef struct spare {
    struct spare *next;
    size_t bytes;
} spare;

/* The one that came back last is first. */
static struct {
    pthread_mutex_t mutex;
    spare *first;
    size_t bytes;
} kept = {PTHREAD_MUTEX_INITIALIZER, NULL, 0};

static void *take(size_t bytes)
{
    pthread_mutex_lock(&kept.mutex);
    spare **link = &kept.first;
    while (*link != NULL && (*link)->bytes != bytes)
        link = &(*link)->next;

    void *found = *link;
    if (found != NULL) {
        *link = (*link)->next;
        kept.bytes -= bytes;
    }
    pthread_mutex_unlock(&kept.mutex);
    return found != NULL || posix_memalign(&found, ALIGNMENT, bytes) == 0 ? found : NULL;
}

/* Takes off those that have lain longest, as far as they are over the limit. */
static spare *take_surplus(void)
{
    spare **link = &kept.first;

    if (kept.bytes <= MOST_BYTES_KEPT)
        return NULL;
    for (kept.bytes = 0; kept.bytes + (*link)->bytes <= MOST_BYTES_KEPT; link = &(*link)->next)
        kept.bytes += (*link)->bytes;

    spare *surplus = *link;
    *link = NULL;
    return surplus;
}

static void give_back(void *memory, size_t bytes, void *unused)
{
    spare *returned = memory;

    (void)unused;
    pthread_mutex_lock(&kept.mutex);
    *returned = (spare){kept.first, bytes};
    kept.first = returned;
    kept.bytes += bytes;
    spare *surplus = take_surplus();
    pthread_mutex_unlock(&kept.mutex);

    while (surplus != NULL) {
        spare *next = surplus->next;

        free(surplus);
        surplus = next;
    }
}

tf_tensor *spares_make_output(tf_context *context, int index, const int64_t *shape, int dimensions,
                              size_t bytes, tf_status *status)
{
    void *memory = bytes >= SMALLEST_BYTES && bytes <= MOST_BYTES_KEPT ? take(bytes) : NULL;

    if (memory == NULL)
        return NULL;

    tf_tensor *made = tf.NewTensor(tf.ExpectedOutputDataType(context, index), shape, dimensions,
                                   memory, bytes, give_back, NULL);
    if (made != NULL)
        tf.SetOutput(context, index, made, status);
    return made;
}
