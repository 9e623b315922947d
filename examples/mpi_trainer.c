/* A trainer that owns MPI, and hands Roundel a communicator for its gradients. It fits a linear
 * model to made-up samples, of which each rank has a share. Try `mpirun -np 3 mpi_trainer`. */
#include <roundel/roundel.h>

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FEATURES = 4,
    SAMPLES = 600,
    STEPS = 40
};

static const double true_weights[FEATURES] = {2, -3, 0.5, 1};
static const double learning_rate = 0.5;

/* Other ranks may be waiting for this one, so a failure ends the whole job. */
static void check(roundel_status status)
{
    if (status == ROUNDEL_OK)
        return;
    fprintf(stderr, "mpi_trainer: %s\n", roundel_last_error());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* From -1 to 1. Each feature repeats with a period of its own, so none follows from the others. */
static double feature(int sample, int index)
{
    int period = 2 * index + 5;

    return 2.0 * (sample % period) / (period - 1) - 1;
}

static double error_on(int sample, const double *weights)
{
    double error = 0;

    for (int i = 0; i < FEATURES; i++)
        error += (weights[i] - true_weights[i]) * feature(sample, i);
    return error;
}

static void train(roundel_group *group, double *weights)
{
    for (int step = 0; step < STEPS; step++) {
        double gradient[FEATURES] = {0};

        for (int sample = roundel_rank(group); sample < SAMPLES; sample += roundel_size(group)) {
            double error = error_on(sample, weights);

            for (int i = 0; i < FEATURES; i++)
                gradient[i] += error * feature(sample, i) / SAMPLES;
        }
        check(roundel_allreduce(group, "gradient", gradient, gradient, FEATURES, ROUNDEL_FLOAT64,
                                ROUNDEL_SUM));
        for (int i = 0; i < FEATURES; i++)
            weights[i] -= learning_rate * gradient[i];
    }
}

static void report(MPI_Comm trainers, const double *weights)
{
    double own_loss = 0;
    double loss;
    int rank;
    int size;

    MPI_Comm_rank(trainers, &rank);
    MPI_Comm_size(trainers, &size);
    for (int sample = rank; sample < SAMPLES; sample += size)
        own_loss += error_on(sample, weights) * error_on(sample, weights) / SAMPLES;
    MPI_Reduce(&own_loss, &loss, 1, MPI_DOUBLE, MPI_SUM, 0, trainers);
    if (rank != 0)
        return;

    printf("ranks %d, loss %.3e, weights", size, loss);
    for (int i = 0; i < FEATURES; i++)
        printf(" %.4f", weights[i]);
    printf("\n");
}

int main(int argc, char **argv)
{
    /* Any communicator will do, such as one that MPI_Comm_split() made. */
    MPI_Comm trainers = MPI_COMM_WORLD;
    roundel_config config = {.struct_size = sizeof config, .mpi_comm = &trainers};
    double weights[FEATURES] = {0};
    roundel_group *group;
    int level;

    /* Roundel calls MPI from its own threads, and says so if the level is too low for that. */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    check(roundel_init(&config, &group));
    train(group, weights);
    check(roundel_shutdown(group));

    /* MPI is still the program's, to use and to end. */
    report(trainers, weights);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
