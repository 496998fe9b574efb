// Compiling an elementwise program to vector code, for kernels/elementwise/vectorized.cu.
#ifndef AB_CUDA_VECTOR_CODE_H
#define AB_CUDA_VECTOR_CODE_H

#include "backends/cuda/kernels/params.h"

// The `layouts` of these functions are those of `ab_walk_of_elementwise`.

// Whether every value fits a float32, and every tensor 32-bit offsets. The others need this to hold.
bool ab_cuda_suits_vector_code(const ab_expression *expression, const ab_layout *layouts);

// Gives the code, and returns the number of slots that it uses.
int ab_cuda_compile_vector_code(const ab_step *step, const ab_layout *layouts, ab_vector_code_args *code);

ab_vector_space ab_cuda_vector_space(const ab_layout *layouts);
ab_vector_input ab_cuda_vector_input(int input, const ab_layout *layout);

// Whether every chunk of 8 elements of the output has aligned neighbours in the operand too.
bool ab_cuda_has_whole_chunks(const ab_layout *layout, size_t offset);

// Whether the instruction is a cast that changes nothing: values are carried as float32, and the final store
// rounds by itself.
bool ab_cuda_is_idle_cast(const ab_expression *expression, int number);

#endif
