/* Trains a classifier on Zalando Research's Fashion-MNIST, over any number of ranks.
 *
 *     roundel run -np 4 fashion_mnist
 *
 * parallel.c is the part to copy into a trainer of your own, and train.c shows where it goes. */
#include <roundel/roundel.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "complain.h"
#include "dataset.h"
#include "network.h"
#include "options.h"
#include "parallel.h"
#include "train.h"

#define RANK_PLACEHOLDER "{rank}"

enum {
    EXIT_USAGE = 2
};

static bool batch_fits(int batch, const dataset *training)
{
    return batch <= training->count ||
           complain("--batch %d is more than the %d training images\n", batch, training->count);
}

static bool save(const network *net, const char *pattern, int rank)
{
    const char *placeholder = strstr(pattern, RANK_PLACEHOLDER);
    char path[FILENAME_MAX];

    /* All ranks hold the same weights, and must not write one file at once. */
    if (!placeholder)
        return rank != 0 || network_save(net, pattern);

    int length = snprintf(path, sizeof path, "%.*s%d%s", (int)(placeholder - pattern), pattern,
                          rank, placeholder + strlen(RANK_PLACEHOLDER));
    if (length < 0 || (size_t)length >= sizeof path)
        return complain("the path given to --save is too long\n");
    return network_save(net, path);
}

static bool load_train_and_save(roundel_group *group, const options *settings)
{
    dataset training = {0};
    dataset test = {0};
    network net = {0};
    bool ok = dataset_load(&training, settings->data, "train") &&
              dataset_load(&test, settings->data, "t10k") &&
              batch_fits(settings->batch, &training) && network_create(&net, settings->batch) &&
              train(group, &net, &training, &test, settings);

    if (ok && settings->save)
        ok = save(&net, settings->save, roundel_rank(group));
    network_free(&net);
    dataset_free(&test);
    dataset_free(&training);
    return ok;
}

int main(int argc, char **argv)
{
    options settings;
    roundel_group *group;

    if (!options_parse(&settings, argc, argv))
        return EXIT_USAGE;
    if (settings.help) {
        options_print_help();
        return EXIT_SUCCESS;
    }
    if (!succeeded(roundel_init(NULL, &group)))
        return EXIT_FAILURE;

    bool trained = load_train_and_save(group, &settings);
    return succeeded(roundel_shutdown(group)) && trained ? EXIT_SUCCESS : EXIT_FAILURE;
}
