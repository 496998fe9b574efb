// Reshaping and coalescing, against brute force over every small layout.
#include "testing.h"

#include "primitives/layout.h"

static const int64_t sizes[] = {1, 2, 3, 4}, strides[] = {0, 1, 2, 3, 4, 6, -1, -2};
enum { SIZES = 4, STRIDES = 8, AXES = SIZES * STRIDES, LAYOUTS = AXES * AXES * AXES };

static ab_layout layout_number(int number) {
    ab_layout layout = {.dtype = AB_FLOAT32, .rank = 3};
    for (int axis = 0; axis < 3; axis++, number /= AXES) {
        layout.dims[axis] = sizes[number % SIZES];
        layout.strides[axis] = strides[number / SIZES % STRIDES];
    }
    return layout;
}

static bool same_elements(const ab_layout *a, const ab_layout *b) {
    for (int64_t i = 0; i < ab_layout_elements(a); i++)
        if (ab_layout_offset(a, a->rank, i) != ab_layout_offset(b, b->rank, i))
            return false;
    return ab_layout_elements(a) == ab_layout_elements(b);
}

// If any strides do, those read off the first step along each axis do.
static void check_reshape(const ab_layout *from, const int64_t dims[3]) {
    ab_layout candidate = ab_layout_dense(AB_FLOAT32, 3, dims), reshaped;
    for (int axis = 0; axis < 3; axis++)
        candidate.strides[axis] = ab_layout_offset(from, from->rank, candidate.strides[axis]);
    bool possible = ab_layout_reshape(from, 3, dims, &reshaped);
    assert_int_equal(possible, same_elements(from, &candidate));
    assert_true(!possible || same_elements(from, &reshaped));
}

static void a_reshape_is_a_view_exactly_when_it_can_be(void **state) {
    (void)state;
    for (int number = 0; number < LAYOUTS; number++) {
        ab_layout from = layout_number(number);
        int64_t elements = ab_layout_elements(&from);
        for (int64_t first = 1; first <= 4; first++)
            for (int64_t last = 1; last <= 6; last++)
                if (elements % (first * last) == 0)
                    check_reshape(&from, (int64_t[]){first, elements / (first * last), last});
    }
}

static void coalescing_keeps_every_layouts_elements(void **state) {
    (void)state;
    for (int number = 0; number < LAYOUTS; number++) {
        ab_layout strided = layout_number(number), dense = ab_layout_dense(AB_FLOAT32, 3, strided.dims);
        ab_layout pair[] = {dense, strided};
        ab_layouts_coalesce(pair, 2);
        assert_true(same_elements(&pair[0], &dense) && same_elements(&pair[1], &strided));
        assert_int_equal(ab_layout_is_dense(&strided), same_elements(&strided, &dense));
        assert_true(!ab_layout_is_dense(&strided) || pair[1].rank == 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reshape_is_a_view_exactly_when_it_can_be),
        cmocka_unit_test(coalescing_keeps_every_layouts_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
