// float32's accuracy, however a back end makes its products: the error against float64 is at most twice that
// of plain multiply-adds, over the whole range of exponents.
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "trial.h"

// Sums of squared errors.
typedef struct errors {
    double own, plain;
} errors;

static void add_errors(errors *sums, double own, double plain, double exact, double scale) {
    sums->own += pow((own - exact) / scale, 2);
    sums->plain += pow((plain - exact) / scale, 2);
}

// Gives the output's elements, which the caller frees, or NULL if the case has failed.
static double *run(const trial *t, const char *description) {
    job work;
    case_begin(AB_FLOAT32, description);
    if (!job_create(&t->step, 1, t->options, &work))
        return NULL;
    image after = job_run(&work, &t->memory, PLAINLY);
    job_destroy(&work);
    return load_reals(&after, &t->step.output);
}

static void conclude(trial *t, errors sums) {
    if (!(sums.own <= 4 * sums.plain))
        case_fail("the error is %.2f times that of plain multiply-adds", sqrt(sums.own / sums.plain));
    case_end();
    image_free(&t->memory);
}

static void scale_element(trial *t, int input, int64_t index, double factor) {
    trial_set(t, input, index,
              factor * ab_element_load(AB_FLOAT32, element_at(&t->memory, &t->step.inputs[input], index)));
}

typedef enum spread { ORDINARY, POSITIVE, SCALED_ROWS, SCALED_TERMS, SPREAD_COUNT } spread;
static const char *const spread_names[] = {"ordinary", "positive", "rows scaled by 1e30 and 1e-30",
                                           "A's columns scaled by 1e30 and 1e-30, and B's rows inversely"};

static double extreme(int64_t number) {
    return number % 3 == 0 ? 1e30 : number % 3 == 1 ? 1e-30 : 1;
}

static errors product_errors(const trial *t, const double *got, spread how) {
    const int64_t *dims = t->step.output.layout.dims, m = dims[1], n = dims[2];
    const int64_t k = row_length(&t->step.inputs[AB_MATMUL_A].layout);
    double *a = load_reals(&t->memory, &t->step.inputs[AB_MATMUL_A]);
    double *b = load_reals(&t->memory, &t->step.inputs[AB_MATMUL_B]);
    errors sums = {0};
    for (int64_t index = 0; index < dims[0] * m * n; index++) {
        const int64_t row = index / n;
        double exact = 0;
        float plain = 0;
        for (int64_t i = 0; i < k; i++) {
            double x = a[row * k + i], y = b[(row / m * k + i) * n + index % n];
            exact += x * y;
            plain = fmaf((float)x, (float)y, plain);
        }
        add_errors(&sums, got[index], plain, exact, how == SCALED_ROWS ? extreme(row) : 1);
    }
    free(a);
    free(b);
    return sums;
}

// One matrix and a batch of them take different kernels on a GPU.
static void float32_product_errors(void) {
    static const int64_t depths[] = {40, 68, 128, 768, 3072};
    for (size_t round = 0; round < AB_COUNT_OF(depths) * SPREAD_COUNT * 2; round++) {
        const spread how = round / 2 % SPREAD_COUNT;
        const int64_t batch = 1 + (int64_t)round % 2, m = 24, k = depths[round / 2 / SPREAD_COUNT], n = 24;
        trial t = trial_of_model(AB_MATMUL, AB_FLOAT32);
        t.step.primitive.matmul.scale = 1;
        trial_input(&t, AB_MATMUL_A, SHAPE(AB_FLOAT32, batch, m, k), how == POSITIVE ? 0 : -1, 1);
        trial_input(&t, AB_MATMUL_B, SHAPE(AB_FLOAT32, batch, k, n), how == POSITIVE ? 0 : -1, 1);
        trial_output(&t, SHAPE(AB_FLOAT32, batch, m, n));
        for (int64_t i = 0; how >= SCALED_ROWS && i < batch * m * k; i++)
            scale_element(&t, AB_MATMUL_A, i, extreme(how == SCALED_ROWS ? i / k : i % k));
        for (int64_t i = 0; how == SCALED_TERMS && i < batch * k * n; i++)
            scale_element(&t, AB_MATMUL_B, i, 1 / extreme(i / n % k));
        char description[128];
        snprintf(description, sizeof description, "%d matmuls over %d terms, %s", (int)batch, (int)k,
                 spread_names[how]);
        double *got = run(&t, description);
        conclude(&t, got ? product_errors(&t, got, how) : (errors){0});
        free(got);
    }
}

enum { QUERIES = 20, KEYS = 150, WIDEST = 128 };

// One query's attention in two precisions. `inputs` are Q's row, K and V.
static void attend(const double *const *inputs, int64_t width, float scale, double *exact, float *plain) {
    double scores[KEYS], total = 0;
    float plain_scores[KEYS], greatest = -INFINITY, plain_total = 0;
    for (int key = 0; key < KEYS; key++) {
        scores[key] = plain_scores[key] = 0;
        for (int64_t i = 0; i < width; i++) {
            scores[key] += inputs[0][i] * inputs[1][key * width + i];
            plain_scores[key] =
                fmaf((float)inputs[0][i], (float)inputs[1][key * width + i], plain_scores[key]);
        }
        greatest = fmaxf(greatest, plain_scores[key] *= scale);
    }
    for (int key = 0; key < KEYS; key++) {
        total += scores[key] = exp(scores[key] * scale - greatest);
        plain_total += plain_scores[key] = expf(plain_scores[key] - greatest);
    }
    for (int64_t i = 0; i < width; i++) {
        exact[i] = plain[i] = 0;
        for (int key = 0; key < KEYS; key++) {
            exact[i] += scores[key] / total * inputs[2][key * width + i];
            plain[i] = fmaf(plain_scores[key] / plain_total, (float)inputs[2][key * width + i], plain[i]);
        }
    }
}

static errors attention_errors(const trial *t, const double *got, int64_t width, bool is_scaled) {
    double *q = load_reals(&t->memory, &t->step.inputs[AB_ATTENTION_Q]);
    double *k = load_reals(&t->memory, &t->step.inputs[AB_ATTENTION_K]);
    double *v = load_reals(&t->memory, &t->step.inputs[AB_ATTENTION_V]);
    errors sums = {0};
    for (int query = 0; query < QUERIES; query++) {
        double exact[WIDEST];
        float plain[WIDEST];
        attend((const double *[]){q + query * width, k, v}, width, t->step.primitive.attention.scale, exact,
               plain);
        for (int64_t i = 0; i < width; i++)
            add_errors(&sums, got[query * width + i], plain[i], exact[i], is_scaled ? extreme(i) : 1);
    }
    free(q);
    free(k);
    free(v);
    return sums;
}

static void float32_attention_errors(void) {
    for (int round = 0; round < 8; round++) {
        const int64_t width = WIDEST >> round / 2;
        const bool is_scaled = round % 2;
        trial t = trial_of_model(AB_ATTENTION, AB_FLOAT32);
        t.step.primitive.attention.scale = 1 / sqrtf((float)width);
        for (int input = AB_ATTENTION_Q; input <= AB_ATTENTION_V; input++) {
            const int64_t length = input == AB_ATTENTION_Q ? QUERIES : KEYS;
            trial_input(&t, input, SHAPE(AB_FLOAT32, 1, length, 1, width), -2, 2);
            for (int64_t i = 0; is_scaled && i < length * width; i++)
                scale_element(&t, input, i,
                              input == AB_ATTENTION_K ? 1 / extreme(i % width) : extreme(i % width));
        }
        trial_output(&t, SHAPE(AB_FLOAT32, 1, QUERIES, 1, width));
        char description[128];
        snprintf(description, sizeof description, "attention with a head of %d%s", (int)width,
                 is_scaled ? ", and columns scaled by 1e30 and 1e-30" : "");
        double *got = run(&t, description);
        conclude(&t, got ? attention_errors(&t, got, width, is_scaled) : (errors){0});
        free(got);
    }
}

// An infinity keeps its sign unless it meets a 0 or its opposite, and the largest numbers stay finite.
static void float32_extremes(void) {
    static const double values[] = {INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX};
    for (int round = 0; round < 4; round++) {
        const int64_t batch = 1 + round % 2, m = 20, k = 200, n = 24;
        const bool in_a = round < 2;
        trial t = trial_of_model(AB_MATMUL, AB_FLOAT32);
        t.step.primitive.matmul.scale = 1;
        trial_input(&t, AB_MATMUL_A, SHAPE(AB_FLOAT32, batch, m, k), -0.5, 0.5);
        trial_input(&t, AB_MATMUL_B, SHAPE(AB_FLOAT32, batch, k, n), -0.5, 0.5);
        trial_output(&t, SHAPE(AB_FLOAT32, batch, m, n));
        for (int i = 0; i < (int)AB_COUNT_OF(values); i++) {
            const int64_t term = 37 * (int64_t)i;
            trial_set(&t, in_a ? AB_MATMUL_A : AB_MATMUL_B, in_a ? i * k + term : term * n + i, values[i]);
            // The factors that meet it have few bits, so that one product does not decide a sum's error.
            for (int other = 0; other < (in_a ? n : m); other++)
                trial_set(&t, in_a ? AB_MATMUL_B : AB_MATMUL_A, in_a ? term * n + other : other * k + term,
                          (other - 10) / 32.0);
        }
        t.note = "with infinities, NaN and the largest numbers";
        trial_check(&t);
    }
}

const test float32_tests[] = {
    TEST(float32_product_errors), TEST(float32_attention_errors), TEST(float32_extremes), {0}};
