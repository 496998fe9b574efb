// Access to vectorized operands of type DTYPE (gpu/vectors.h).

const int VECTOR_QUADS = DTYPE == AB_FLOAT32 ? 1 : 2; // a quad is four elements

uvec4 vector_at(int binding, int place) {
    switch (binding) {
    case 0: return vectorized0.vectors[place];
    case 1: return vectorized1.vectors[place];
    case 2: return vectorized2.vectors[place];
    case 3: return vectorized3.vectors[place];
    case 4: return vectorized4.vectors[place];
    case 5: return vectorized5.vectors[place];
    case 6: return vectorized6.vectors[place];
    default: return vectorized7.vectors[place];
    }
}

// Vector number `vector` of the row at `offset`.
uvec4 load_vector(int binding, int offset, int vector) {
    return vector_at(binding, (address_of(binding, offset, size_of(DTYPE)) >> 4) + vector);
}

vec4 quad_of(uvec4 vector, int quad) {
    if (DTYPE == AB_FLOAT32)
        return uintBitsToFloat(vector);
    uvec2 pairs = quad == 0 ? vector.xy : vector.zw;
    if (DTYPE == AB_FLOAT16)
        return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
    return uintBitsToFloat(uvec4(pairs << 16, pairs & 0xffff0000u).xzyw);
}

// A driver may fuse these or not, and differently in each kernel: glslang does not pass `precise` on to an fma.
float add_products(float sum, vec4 a, vec4 b) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
