// Norm and softmax, in three passes over a row.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_rows
#include "prelude.glsl"

#include "functions.glsl"

#include "exact.glsl"

#define TERM float
float combine(int reduction, float a, float b) {
    return reduction == AB_MAX ? greatest(a, b) : a + b;
}
#include "parts.glsl"

#define FOR_OWN_ELEMENTS(i) for (int i = own_part(); i < params.width; i += params.parts)

int x_offset, residual_offset;

float element(int i) {
    float x = load_real(AB_NORM_X, DTYPE, x_offset + i);
    return is_present(AB_NORM_RESIDUAL) ? x + load_real(AB_NORM_RESIDUAL, DTYPE, residual_offset + i) : x;
}

void store(int i, float y) {
    if (!is_spare())
        store_real(DTYPE, own_position() * params.width + i, y);
}

void norm() {
    float sum = 0, squares = 0;
    FOR_OWN_ELEMENTS(i) {
        sum += element(i);
    }
    sum = fold_parts(AB_SUM, sum);
    float mean = params.root_mean_square != 0 ? 0 : quotient(sum, params.width);
    FOR_OWN_ELEMENTS(i) {
        float deviation = element(i) - mean;
        squares += deviation * deviation;
    }
    float factor = inversesqrt(fold_parts(AB_SUM, squares) / params.width + params.epsilon);
    FOR_OWN_ELEMENTS(i) {
        precise float y = (element(i) - mean) * factor;
        if (is_present(AB_NORM_SCALE))
            y *= load_real(AB_NORM_SCALE, DTYPE, i);
        if (is_present(AB_NORM_BIAS))
            y += load_real(AB_NORM_BIAS, DTYPE, i);
        store(i, y);
    }
}

// The top is finite even where the whole row is -infinity, which shows as a sum of 0.
void softmax() {
    float top = -GREATEST, sum = 0;
    FOR_OWN_ELEMENTS(i) {
        top = greatest(top, element(i));
    }
    top = fold_parts(AB_MAX, top);
    FOR_OWN_ELEMENTS(i) {
        sum += exponential(element(i) - top);
    }
    sum = fold_parts(AB_SUM, sum);
    float factor = sum == 0 ? not_a_number() : params.logarithm != 0 ? logarithm(sum) : 1 / sum;
    FOR_OWN_ELEMENTS(i) {
        precise float below = element(i) - top;
        store(i, params.logarithm != 0 ? below - factor : exponential(below) * factor);
    }
}

void main() {
    x_offset = offset_of(AB_NORM_X, own_position());
    residual_offset = offset_of(AB_NORM_RESIDUAL, own_position());
    if (FORM == 1)
        norm();
    else
        softmax();
}
