#include "output_pool.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    /* From here on, the C library maps and unmaps. */
    SMALLEST_BYTES = 128 << 10,
    MOST_BYTES_KEPT = 512 << 20,
    ALIGNMENT = 64
};

/* It lies at the start of the memory that it describes. */
typedef struct free_block {
    struct free_block *next;
    size_t bytes;
} free_block;

/* The one that came back last is first. */
static struct {
    pthread_mutex_t mutex;
    free_block *first;
    size_t bytes;
} pool = {PTHREAD_MUTEX_INITIALIZER, NULL, 0};

static void *take(size_t bytes)
{
    pthread_mutex_lock(&pool.mutex);
    free_block **link = &pool.first;
    while (*link != NULL && (*link)->bytes != bytes)
        link = &(*link)->next;

    void *found = *link;
    if (found != NULL) {
        *link = (*link)->next;
        pool.bytes -= bytes;
    }
    pthread_mutex_unlock(&pool.mutex);
    return found != NULL || posix_memalign(&found, ALIGNMENT, bytes) == 0 ? found : NULL;
}

/* Takes off those that have lain longest, as far as they are over the limit. */
static free_block *take_surplus(void)
{
    free_block **link = &pool.first;

    if (pool.bytes <= MOST_BYTES_KEPT)
        return NULL;
    for (pool.bytes = 0; pool.bytes + (*link)->bytes <= MOST_BYTES_KEPT; link = &(*link)->next)
        pool.bytes += (*link)->bytes;

    free_block *surplus = *link;
    *link = NULL;
    return surplus;
}

static void give_back(void *memory, size_t bytes, void *unused)
{
    free_block *returned = memory;

    (void)unused;
    pthread_mutex_lock(&pool.mutex);
    *returned = (free_block){pool.first, bytes};
    pool.first = returned;
    pool.bytes += bytes;
    free_block *surplus = take_surplus();
    pthread_mutex_unlock(&pool.mutex);

    while (surplus != NULL) {
        free_block *next = surplus->next;

        free(surplus);
        surplus = next;
    }
}

tf_tensor *output_pool_make_output(tf_context *context, int index, const int64_t *shape,
                                   int dimensions, size_t bytes, tf_status *status)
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
