/* Checks of a GPU's products, through both of their paths, and of its embeddings. */
#include "gpu/products.h"
#include "selftest/harness.h"

#define INT16_UNIT 0x1p-16 /* of the largest value that shares its scale */

typedef struct {
    gander_gpu_linear_op op;
    size_t inputs;
    double *weights; /* [outputs][inputs], as they were rounded */
    gander_tensor before;
} product_case;

/* What the packed weights stand for. A rotation leaks a little into the padding, which meets
 * zeroes. */
static double *read_back(harness *h, const gander_matrix *m, size_t outputs)
{
    const size_t inputs = m->format.inputs;
    double *weights = gander_test_memory(h, outputs * inputs * sizeof *weights);
    float *row = gander_test_floats(h, m->format.depth, 1);
    for (size_t n = 0; n < outputs; n++) {
        h->kernels.unpack_weights(row, m, n, GANDER_STORE);
        for (size_t i = 0; i < inputs; i++)
            weights[n * inputs + i] = (double)row[i] * (m->format.gains ? m->format.gains[i] : 1);
    }
    return weights;
}

static void draw_matrix(harness *h, product_case *c, bool whole, bool gains)
{
    c->inputs = draw(h, 1, draw(h, 0, 7) ? 700 : 4500);
    c->inputs = whole || draw(h, 0, 1) ? round_up(c->inputs, 8) : c->inputs;
    gander_matrix m = {gander_format_of((gander_type)draw(h, 0, 1), c->inputs,
                                        draw(h, 0, 3) ? MAX_SCALE_WIDTH : ROTATION_BLOCK),
                       draw(h, 1, 70)};
    if (gains && m.format.rotated) {
        float *values = gander_test_floats(h, m.format.depth, 0.5f);
        for (size_t i = 0; i < m.format.depth; i++)
            values[i] += 1;
        m.format.gains = values;
    }
    m.panels = gander_test_memory(h, matrix_bytes(&m));
    const float *weights = gander_test_floats(h, m.outputs * c->inputs, 1);
    for (size_t n = 0; n < m.outputs; n++)
        h->kernels.pack_weights(&m, n, weights + n * c->inputs);
    c->op.matrix = gander_gpu_place(h->gpu, gander_test_nans(h, matrix_bytes(&m)), &m);
    succeeds(h, GANDER_OK);
    c->weights = read_back(h, &m, c->op.matrix.outputs);
}

static gander_tensor draw_rows(harness *h, gander_dtype type, size_t rows, size_t size,
                               size_t stride)
{
    const gander_tensor t =
        gander_dense(gander_test_nans(h, rows * stride * dtype_bytes(type)), type, 1, stride);
    for (size_t i = 0; i < rows * size; i++)
        put(&t, i / size, 0, i % size, 0.5 + 2 * random_signed(&h->random));
    return t;
}

static product_case draw_product(harness *h, bool streamed)
{
    product_case c = {
        .op = {.rows = draw(h, 0, 1) && streamed ? 1 : draw(h, 1, GANDER_EXACT_ROWS)}};
    gander_gpu_linear_op *op = &c.op;
    draw_matrix(h, &c, streamed, draw(h, 0, 1));
    const size_t outputs = op->matrix.outputs;
    op->rows += streamed ? 0 : GANDER_EXACT_ROWS;
    op->epilogue = (gander_epilogue)draw(h, GANDER_STORE, GANDER_SWIGLU);
    const gander_dtype in = streamed ? GANDER_FLOAT32 : (gander_dtype)draw(h, 0, GANDER_BFLOAT16);
    const gander_dtype out =
        streamed || op->epilogue ? GANDER_FLOAT32 : (gander_dtype)draw(h, 0, GANDER_BFLOAT16);
    op->in = draw_rows(h, in, op->rows, c.inputs, round_up(c.inputs, 8) + 8 * draw(h, 0, 1));
    op->out = c.before = draw_rows(h, out, op->rows, outputs, outputs);
    c.before.data = gander_test_copy(h, op->out.data, op->rows * outputs * dtype_bytes(out));
    if (draw(h, 0, 1))
        op->norm =
            (gander_norm){gander_test_floats(h, c.inputs, 2), 0.25f,
                          streamed || draw(h, 0, 1) ? NULL : gander_test_floats(h, c.inputs, 1)};
    if (!streamed && draw(h, 0, 1))
        op->activation = (gander_activation)draw(h, GANDER_GELU_TANH, GANDER_GELU_ERF);
    if (!streamed && op->epilogue != GANDER_SWIGLU && draw(h, 0, 1))
        op->bias = draw_rows(h, out, 1, outputs, outputs).data;
    op->gelu = !streamed && op->epilogue == GANDER_STORE && draw(h, 0, 1);
    return c;
}

static void read_input(double *x, const product_case *c, size_t row)
{
    const gander_norm *norm = &c->op.norm;
    double mean = 0, variance = 0;
    for (size_t i = 0; i < c->inputs; i++) {
        x[i] = get(&c->op.in, row, 0, i);
        mean += norm->bias ? x[i] / (double)c->inputs : 0;
    }
    for (size_t i = 0; i < c->inputs; i++)
        variance += (x[i] - mean) * (x[i] - mean) / (double)c->inputs;
    for (size_t i = 0; i < c->inputs; i++) {
        if (norm->weight)
            x[i] = (x[i] - mean) / sqrt(variance + norm->epsilon) * norm->weight[i] +
                   (norm->bias ? norm->bias[i] : 0);
        x[i] = activated64(x[i], c->op.activation);
    }
}

static double product(const product_case *c, const double *x, size_t output)
{
    double sum =
        c->op.bias ? get(&(gander_tensor){(void *)c->op.bias, c->op.out.type}, 0, 0, output) : 0;
    for (size_t i = 0; i < c->inputs; i++)
        sum += x[i] * c->weights[output * c->inputs + i];
    return sum;
}

/* Rounding errors are independent, so they grow as the input's length does. */
static void compare_row(harness *h, const product_case *c, double *x, size_t row, double unit)
{
    const gander_gpu_linear_op *op = &c->op;
    const size_t half = PANEL_COLUMNS / 2;
    const bool gated = op->epilogue == GANDER_SWIGLU;
    double squares = 1;
    read_input(x, c, row);
    for (size_t i = 0; i < c->inputs; i++)
        squares += x[i] * x[i];
    for (size_t n = 0; n < op->matrix.outputs / (gated ? 2 : 1); n++) {
        double want = product(c, x, gated ? n + n / half * half : n),
               tolerance = unit * sqrt(squares);
        if (gated) {
            const double up = product(c, x, n + n / half * half + half);
            tolerance *= 1.1 * fabs(up) + fabs(silu64(want)) + tolerance;
            want = silu64(want) * up;
        }
        want = op->gelu ? activated64(want, GANDER_GELU_TANH) : want;
        want += op->epilogue == GANDER_ADD ? get(&c->before, row, 0, n) : 0;
        gander_test_close(h, get(&op->out, row, 0, n), want,
                          tolerance + gander_test_rounding(op->out.type, want));
    }
}

static product_case check_product(harness *h, bool streamed)
{
    const product_case c = draw_product(h, streamed);
    gander_gpu_linear(h->gpu, &c.op);
    succeeds(h, GANDER_OK);
    double *x = gander_test_memory(h, c.inputs * sizeof *x);
    for (size_t row = 0; row < c.op.rows; row++)
        compare_row(h, &c, x, row,
                    !streamed                    ? 3 * BF16_UNIT
                    : c.op.matrix.format.rotated ? 4 * INT16_UNIT
                                                 : 32 * FLOAT_UNIT);
    return c;
}

void gander_check_gpu_product(harness *h) { check_product(h, false); }

/* A row also has the bits that it has alone. */
void gander_check_gpu_stream(harness *h)
{
    const product_case c = check_product(h, true);
    gander_gpu_linear_op alone = c.op;
    const size_t row = draw(h, 0, less_or_zero(c.op.rows, 1));
    alone.rows = 1;
    alone.in.data = tensor_at(&c.op.in, row, 0);
    alone.out.data = tensor_at(&c.before, row, 0);
    gander_gpu_linear(h->gpu, &alone);
    succeeds(h, GANDER_OK);
    gander_test_same(h, alone.out.data, tensor_at(&c.op.out, row, 0),
                     alone.matrix.outputs * sizeof(float));
}

void gander_check_gpu_embedding(harness *h)
{
    enum { ROWS = 3 };
    product_case c = {0};
    draw_matrix(h, &c, false, false);
    int32_t *tokens = gander_test_memory(h, ROWS * sizeof *tokens);
    const float **given = gander_test_memory(h, ROWS * sizeof *given);
    for (size_t row = 0; row < ROWS; row++)
        tokens[row] = row ? (int32_t)draw(h, 0, c.op.matrix.outputs - 1) : -1;
    given[0] = gander_test_floats(h, c.inputs, 1);
    const embed_job job = {c.op.matrix, gander_test_tensor(h, GANDER_FLOAT32, ROWS, 1, c.inputs, 0),
                           tokens, given};
    gander_gpu_embed(h->gpu, &job, ROWS);
    succeeds(h, GANDER_OK);
    for (size_t row = 0; row < ROWS; row++)
        for (size_t i = 0; i < c.inputs; i++)
            gander_test_close(h, get(&job.out, row, 0, i),
                              row ? c.weights[(size_t)tokens[row] * c.inputs + i] : given[0][i],
                              16 * FLOAT_UNIT);
}
