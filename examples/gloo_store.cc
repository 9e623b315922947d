// Forms a job through a Gloo store, for a program that has one already.
// Usage: gloo_store FOLDER RANK SIZE
#include <gloo/rendezvous/file_store.h>
#include <roundel/roundel.h>

#include <cstdio>
#include <cstring>
#include <string>

using gloo::rendezvous::Store;

static int set(const char *key, const char *value, void *store)
try {
    static_cast<Store *>(store)->set(key, {value, value + std::strlen(value)});
    return 0;
} catch (const std::exception &) {
    return -1;
}

// Gloo's get() waits for the key, and throws when it has waited long.
static int get(const char *key, char *value, size_t capacity, void *store)
try {
    std::vector<char> bytes = static_cast<Store *>(store)->get(key);

    std::snprintf(value, capacity, "%.*s", static_cast<int>(bytes.size()), bytes.data());
    return 1;
} catch (const std::exception &) {
    return 0;
}

int main(int count, char **words)
{
    if (count != 4)
        return 2;

    gloo::rendezvous::FileStore store(words[1]);
    roundel_config config = {};
    config.struct_size = sizeof config;
    config.rank = std::stoi(words[2]);
    config.size = std::stoi(words[3]);
    config.store_set = set;
    config.store_get = get;
    config.store_user = static_cast<Store *>(&store);

    roundel_group *group = nullptr;
    int sum = config.rank;
    if (roundel_init(&config, &group) != ROUNDEL_OK ||
        roundel_allreduce(group, "ranks", &sum, &sum, 1, ROUNDEL_INT32, ROUNDEL_SUM) !=
            ROUNDEL_OK) {
        std::fprintf(stderr, "%s\n", roundel_last_error());
        return 1;
    }
    std::printf("the ranks add up to %d\n", sum);
    return roundel_shutdown(group);
}
