#include "options.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "complain.h"

static const options defaults = {
    .epochs = 3,
    .batch = 128,
    .seed = 1,
    .data = "/usr/share/datasets/fashion-mnist",
};

static const struct option flags[] = {
    {"epochs", required_argument, NULL, 'e'}, {"steps", required_argument, NULL, 'n'},
    {"batch", required_argument, NULL, 'b'},  {"seed", required_argument, NULL, 's'},
    {"data", required_argument, NULL, 'd'},   {"save", required_argument, NULL, 'o'},
    {"help", no_argument, NULL, 'h'},         {NULL, 0, NULL, 0},
};

void options_print_help(void)
{
    printf("Usage: roundel run -np N fashion_mnist [FLAGS]\n"
           "\n"
           "Trains a multilayer perceptron on Fashion-MNIST, a data set by Zalando Research.\n"
           "\n"
           "  --epochs N   passes over the training images (default %d)\n"
           "  --steps N    train for this many steps, whatever --epochs says\n"
           "  --batch N    images in a step, over all ranks together (default %d)\n"
           "  --seed N     decides the initial weights and the order of the images (default %d)\n"
           "  --data DIR   holds the four *-ubyte.gz files (default %s)\n"
           "  --save FILE  rank 0 writes each layer's weights, then its biases, as raw float32;\n"
           "               with {rank} in the name, every rank writes a file of its own\n"
           "  --help       show this text\n",
           defaults.epochs, defaults.batch, defaults.seed, defaults.data);
}

static bool parse_number(const char *flag, const char *text, int least, int *out)
{
    char *end;

    errno = 0;
    long value = strtol(text, &end, 10);
    if (errno != 0 || end == text || *end != '\0' || value < least || value > INT_MAX)
        return complain("%s takes a whole number from %d to %d, not \"%s\"\n", flag, least, INT_MAX,
                        text);
    *out = (int)value;
    return true;
}

static bool parse_path(const char *flag, const char *text, const char **out)
{
    if (*text == '\0')
        return complain("%s takes a path, not an empty string\n", flag);
    *out = text;
    return true;
}

static bool apply_flag(options *out, int flag, const char *value)
{
    switch (flag) {
    case 'e':
        return parse_number("--epochs", value, 1, &out->epochs);
    case 'n':
        return parse_number("--steps", value, 1, &out->steps);
    case 'b':
        return parse_number("--batch", value, 1, &out->batch);
    case 's':
        return parse_number("--seed", value, 0, &out->seed);
    case 'd':
        return parse_path("--data", value, &out->data);
    case 'o':
        return parse_path("--save", value, &out->save);
    case 'h':
        out->help = true;
        return true;
    default:
        /* getopt_long() has already named the flag. */
        return complain("--help lists the flags\n");
    }
}

bool options_parse(options *out, int argc, char **argv)
{
    int flag;

    *out = defaults;
    while ((flag = getopt_long(argc, argv, "h", flags, NULL)) != -1) {
        if (!apply_flag(out, flag, optarg))
            return false;
    }
    if (optind < argc)
        return complain("\"%s\" is not a flag; --help lists the flags\n", argv[optind]);
    return true;
}
