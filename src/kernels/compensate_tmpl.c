/* Rounding that makes up for its own errors: GPTQ, in the form that needs no inverse.
 *
 * With H the second moments of a matrix's inputs and e a row's rounding errors, the product's error
 * is e' H e. Given H = R' R with R upper triangular, that is the sum over j of (R[j] . e)^2. Going
 * from the last weight to the first, each can cancel all of its term but its own rounding. */
#include "kernels/codes.h"
#include "kernels/fill.h"
#include "kernels/product.h"

#define MOMENT_ROWS ((size_t)4)

static float *row_of(gander_triangle t, size_t row) { return t.data + row * t.stride; }

/* X is read down its columns, so it needs no transpose. */
static void add_products(gander_triangle t, size_t band, const float *x, size_t count, float sign)
{
    const size_t top = band * TRIANGLE_BAND;
    for (size_t column = top / TILE_COLUMNS * TILE_COLUMNS; column < t.size;
         column += TILE_COLUMNS) {
        for (size_t row = top; row < top + TRIANGLE_BAND; row += MOMENT_ROWS) {
            tile_sums sums;
            EACH_SUM (r, MOMENT_ROWS, v, TILE_VECTORS)
                sums[r][v] = vf_splat(0);
            tile_operands operands = {
                .a = (const uint8_t *)(x + row),
                .a_row_bytes = sizeof(float),
                .a_step_bytes = t.stride * sizeof(float),
                .b = (const uint8_t *)(x + column),
                .b_step_bytes = t.stride * sizeof(float),
                .b_panel_bytes = PANEL_STEP_BYTES,
            };
            tile_multiply(sums, DOT_F32, MOMENT_ROWS, TILE_VECTORS, FETCH_NOTHING, &operands,
                          count);
            EACH_SUM (r, MOMENT_ROWS, v, TILE_VECTORS) {
                float *out = row_of(t, row + r) + column + v * VF_LANES;
                vf_store(out, vf_fma(sums[r][v], vf_splat(sign), vf_load(out)));
            }
        }
    }
}

static void add_moments(gander_triangle moments, size_t band, const float *x, size_t count)
{
    add_products(moments, band, x, count, 1);
}

static void scale_from(float *row, size_t first, size_t size, float factor)
{
    for (size_t i = first; i < size; i += VF_LANES)
        vf_store(row + i, vf_load(row + i) * factor);
}

/* Cholesky's R, with each row then divided by its diagonal. Damping bounds the feedback along
 * directions that the samples hardly show. */
static void find_feedback(gander_triangle h, float damping)
{
    double mean = 0;
    for (size_t j = 0; j < h.size; j++)
        mean += row_of(h, j)[j] / (double)h.size;
    const float least = fmaxf(damping * (float)mean, 0x1p-60f);
    for (size_t j = 0; j < h.size; j++) {
        const size_t top = j / TRIANGLE_BAND * TRIANGLE_BAND;
        float *row = row_of(h, j);
        if (j == top)
            add_products(h, j / TRIANGLE_BAND, h.data, top, -1);
        for (size_t k = top; k < j; k++) {
            const float *earlier = row_of(h, k);
            const vf factor = vf_splat(-earlier[j]);
            for (size_t i = top; i < h.size; i += VF_LANES)
                vf_store(row + i, vf_fma(vf_load(earlier + i), factor, vf_load(row + i)));
        }
        row[j] = fmaxf(row[j] + least, least);
        scale_from(row, top, h.size, 1 / sqrtf(row[j]));
    }
    for (size_t j = 0; j < h.size; j++)
        scale_from(row_of(h, j), j / TRIANGLE_BAND * TRIANGLE_BAND, h.size, 1 / row_of(h, j)[j]);
}

/* A panel's outputs lie across the lanes. */
typedef struct {
    gander_triangle feedback;
    float (*errors)[PANEL_COLUMNS]; /* until they are rounded, the weights themselves */
    float (*targets)[PANEL_COLUMNS];
    float scales[PANEL_COLUMNS];
    uint8_t codes[MAX_SCALE_WIDTH][PANEL_COLUMNS]; /* of one group */
} rounding;

/* Moves some targets by the errors of the weights from their end up to `end`. */
static void feed_back(const rounding *r, gander_range rows, size_t end)
{
    multiply_f32(&(product_args){
        .rows = rows.count,
        .columns = PANEL_COLUMNS,
        .steps = end - range_end(rows),
        .a = row_of(r->feedback, rows.first) + range_end(rows),
        .a_stride = r->feedback.stride,
        .b = (const void *[]){r->errors + range_end(rows)},
        .b_stride = PANEL_COLUMNS,
        .c = r->targets[rows.first],
        .c_stride = PANEL_COLUMNS,
        .keep = &(float){1},
    });
}

static void choose_scales(rounding *r, gander_type type, gander_range group)
{
    double squares[PANEL_COLUMNS] = {0};
    for (size_t j = group.first; j < range_end(group); j++)
        for (size_t i = 0; i < PANEL_COLUMNS; i++)
            squares[i] += (double)r->targets[j][i] * r->targets[j][i];
    for (size_t i = 0; i < PANEL_COLUMNS; i++) {
        const float scale = (float)sqrt(squares[i] / (double)group.count) / code_unit(type);
        r->scales[i] = float_from_bf16(bf16_from_float(scale));
    }
}

static ALWAYS_INLINE void round_band(gander_type type, rounding *r, size_t top, size_t group_first)
{
    for (size_t j = top + TRIANGLE_BAND; j-- > top;) {
        const float *feedback = row_of(r->feedback, j);
        for (size_t i = 0; i < PANEL_COLUMNS; i += VF_LANES) {
            const vf scale = vf_load(r->scales + i);
            vf target = vf_load(r->targets[j] + i);
            for (size_t later = top + TRIANGLE_BAND - 1; later > j; later--)
                target = vf_fma(vf_splat(feedback[later]), vf_load(r->errors[later] + i), target);
            const coded nearest = nearest_code(type, target / vf_max(scale, vf_splat(0x1p-126f)));
            vf_store(r->errors[j] + i, vf_load(r->errors[j] + i) - nearest.level * scale);
            vf_store_i8(r->codes[j - group_first] + i, nearest.code);
        }
    }
}

static ALWAYS_INLINE void round_group(gander_type type, rounding *r, const gander_matrix *matrix,
                                      size_t panel, size_t first, gander_range group)
{
    feed_back(r, group, r->feedback.size);
    choose_scales(r, type, group);
    for (size_t end = range_end(group); end > group.first; end -= TRIANGLE_BAND) {
        feed_back(r, (gander_range){end - TRIANGLE_BAND, TRIANGLE_BAND}, range_end(group));
        round_band(type, r, end - TRIANGLE_BAND, group.first);
    }
    for (size_t column = 0; column < PANEL_COLUMNS; column++) {
        uint8_t codes[MAX_SCALE_WIDTH] = {0};
        for (size_t j = 0; j < group.count; j++)
            codes[j] = r->codes[j][column];
        put_codes(type, matrix, panel * PANEL_COLUMNS + column,
                  (gander_range){first + group.first, group.count}, codes, r->scales[column]);
    }
}

static void pack_compensated(const gander_matrix *matrix, size_t panel, size_t first,
                             float *weights, gander_triangle feedback)
{
    const size_t width = matrix->format.scale_width;
    rounding r = {feedback, (float(*)[PANEL_COLUMNS])weights};
    r.targets = memcpy(r.errors + feedback.size, r.errors, feedback.size * sizeof *r.errors);
    for (size_t end = feedback.size, start; end; end = start) {
        start = (end - 1) / width * width;
        WITH_CODED_TYPE(matrix->format.type, round_group, &r, matrix, panel, first,
                        (gander_range){start, end - start})
    }
}

void PER_ISA(gander_fill_compensate)(gander_kernels *kernels)
{
    kernels->add_moments = add_moments;
    kernels->find_feedback = find_feedback;
    kernels->pack_compensated = pack_compensated;
}
