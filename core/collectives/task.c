/* A batch as a transport sees it. */
#include "offload.h"

static void run_reducer(const roundel_arithmetic *table, void *out, form result,
                        const operand *operands, int operand_count, int64_t count)
{
    const lent_arithmetic *self = (const lent_arithmetic *)table;

    reducer_run(&self->reducer, operands, operand_count, result,
                &(sinks){.cached = {out}, .count = 1}, (size_t)count);
}

static void load(const roundel_arithmetic *self, void *partial, const void *input, int64_t count)
{
    run_reducer(self, partial, FORM_PARTIAL, &(operand){input, FORM_RAW}, 1, count);
}

static void combine(const roundel_arithmetic *self, void *partial, const void *left,
                    const void *right, int64_t count)
{
    operand both[] = {{left, FORM_PARTIAL}, {right, FORM_PARTIAL}};

    run_reducer(self, partial, FORM_PARTIAL, both, 2, count);
}

static void store(const roundel_arithmetic *self, void *output, const void *partial, int64_t count)
{
    run_reducer(self, output, FORM_FINAL, &(operand){partial, FORM_PARTIAL}, 1, count);
}

static void lend_arithmetic(lent_arithmetic *self, const batch *batch)
{
    const op_params *params = batch_params(batch);

    reducer_init(&self->reducer, batch->kernels, params, batch->team);

    const arithmetic *math = self->reducer.math;
    roundel_dtype widened = dtype_is_float(params->dtype) ? ROUNDEL_FLOAT32 : 0;
    self->table = (roundel_arithmetic){
        .struct_size = sizeof self->table,
        .element_bytes = dtype_bytes(params->dtype),
        .bytes = math->accumulator_bytes,
        .dtype = math->accumulator_bytes == dtype_bytes(params->dtype) ? params->dtype : widened,
        .loads_plainly = math->widen == NULL && params->prescale == 1,
        .stores_plainly =
            math->narrow == NULL && self->reducer.divisor == 1 && params->postscale == 1,
        .load = load,
        .combine = combine,
        .store = store,
    };
}

static bool collect_fences(batch *self, roundel_task *task)
{
    roundel_fence **fences =
        batch_allocate(self, FENCE_COUNT, self->length * sizeof(roundel_fence *));

    if (fences == NULL)
        return false;
    task->fences = fences;
    EACH_REQUEST (self) {
        for (int i = 0; i < FENCE_COUNT; i++) {
            if (each->berth.fences[i] != NULL)
                fences[task->fence_count++] = each->berth.fences[i];
        }
    }
    return true;
}

bool task_describe(batch *self, roundel_collective collective)
{
    const op_params *params = batch_params(self);
    const team *team = self->team;
    roundel_task *task = &self->offload->task;

    *task = (roundel_task){
        .struct_size = sizeof *task,
        .collective = collective,
        .team = self->requests.head->key.scope,
        .members = team->members,
        .member_count = team->size,
        .own = team->index,
        .root = MAX(find_rank(team->members, team->size, params->root), 0),
        .dtype = params->dtype,
        .wire_dtype = params->wire_dtype,
        .reduction = params->reduction,
        .prescale = params->prescale,
        .postscale = params->postscale,
    };
    return params->memory == ROUNDEL_MEMORY_HOST || collect_fences(self, task);
}

static int run_task(batch *self, roundel_fault *fault)
{
    offload *offload = self->offload;
    int result = self->backend->transport->run(self->backend->link, &offload->task, fault);

    if (result > 0 && self->backend->transport->device != NULL) {
        offload->given++;
        EACH_REQUEST (self)
            each->berth.task = each->is_placeholder ? 0 : offload->given;
    }
    return result;
}

bool task_give(batch *self, roundel_collective collective, const piece *inputs,
               const piece *outputs, size_t width)
{
    offload *offload = self->offload;
    roundel_task *task = &offload->task;

    if (!task_describe(self, collective))
        return false;
    task->inputs = inputs;
    task->outputs = outputs;
    task->width = width;
    if (self->backend->transport->device != NULL) {
        task->invitation = &device_team_find(offload, task->team)->invitation;
    } else if (collective_traits_of(collective)->reduces) {
        lend_arithmetic(&offload->arithmetic, self);
        task->arithmetic = &offload->arithmetic.table;
    }
    self->errand = run_task;
    return true;
}
