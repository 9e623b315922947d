#include "shapes.h"

#define UNKNOWN_SIZE ((size_t)-1)

/* Takes over `shape`. */
static void set_output(tf_inference *context, int index, tf_shape *shape, tf_status *status)
{
    if (!tf_failed(status))
        tf.ShapeInferenceContextSetOutput(context, index, shape, status);
    tf.DeleteShapeHandle(shape);
}

static void set_vector(tf_inference *context, int index, tf_status *status)
{
    set_output(context, index, tf.ShapeInferenceContextVectorFromSize(context, UNKNOWN_SIZE),
               status);
}

static tf_shape *input_shape(tf_inference *context, int index, tf_status *status)
{
    tf_shape *shape = tf.NewShapeHandle();

    if (!tf_failed(status))
        tf.ShapeInferenceContextGetInput(context, index, shape, status);
    return shape;
}

static tf_shape *with_any_rows(tf_inference *context, int index, tf_status *status)
{
    tf_shape *input = input_shape(context, index, status);
    tf_shape *rows = tf.ShapeInferenceContextVectorFromSize(context, UNKNOWN_SIZE);
    tf_shape *row = tf.NewShapeHandle();

    if (!tf_failed(status))
        tf.ShapeInferenceContextWithRankAtLeast(context, input, 1, row, status);
    if (!tf_failed(status))
        tf.ShapeInferenceContextSubshape(context, input, 1, INT64_MAX, row, status);
    if (!tf_failed(status))
        tf.ShapeInferenceContextConcatenateShapes(context, rows, row, input, status);
    tf.DeleteShapeHandle(rows);
    tf.DeleteShapeHandle(row);
    return input;
}

void infer_same(tf_inference *context, tf_status *status)
{
    for (int i = 0; i < tf.ShapeInferenceContextNumInputs(context); i++)
        set_output(context, i, input_shape(context, i, status), status);
}

void infer_rows(tf_inference *context, tf_status *status)
{
    for (int i = 0; i < tf.ShapeInferenceContextNumInputs(context); i++)
        set_output(context, i, with_any_rows(context, i, status), status);
}

void infer_rows_and_list(tf_inference *context, tf_status *status)
{
    set_output(context, 0, with_any_rows(context, 0, status), status);
    set_vector(context, 1, status);
}

void infer_scalar(tf_inference *context, tf_status *status)
{
    set_output(context, 0, tf.ShapeInferenceContextScalar(context), status);
}

void infer_vector(tf_inference *context, tf_status *status)
{
    set_vector(context, 0, status);
}

void infer_two_vectors(tf_inference *context, tf_status *status)
{
    infer_vector(context, status);
    set_vector(context, 1, status);
}

void infer_three_vectors(tf_inference *context, tf_status *status)
{
    infer_two_vectors(context, status);
    set_vector(context, 2, status);
}
