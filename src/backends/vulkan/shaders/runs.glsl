// A run is AB_RUN neighbouring elements of type DTYPE that one thread handles together. It is loaded and stored as
// whole vectors where `params.in_vectors` allows.
#ifndef IN_VECTORS
#define IN_VECTORS (params.in_vectors != 0)
#endif

// A half type's run fills only the first vector.
struct packed_run {
    uvec4 first, second;
};

// Elements from `count` on repeat the last.
packed_run fetch_run(int binding, int offset, int count) {
    if (IN_VECTORS)
        return packed_run(load_vector(binding, offset, 0),
                          DTYPE == AB_FLOAT32 ? load_vector(binding, offset, 1) : uvec4(0));
    uint bits[AB_RUN];
    [[unroll]] for (int i = 0; i < AB_RUN; i++)
        bits[i] = load_bytes(binding, address_of(binding, offset + min(i, count - 1), size_of(DTYPE)));
    if (DTYPE == AB_FLOAT32)
        return packed_run(uvec4(bits[0], bits[1], bits[2], bits[3]), uvec4(bits[4], bits[5], bits[6], bits[7]));
    uvec4 even = uvec4(bits[0], bits[2], bits[4], bits[6]), odd = uvec4(bits[1], bits[3], bits[5], bits[7]);
    return packed_run(even & 0xffff | odd << 16, uvec4(0));
}

packed_run fetch_optional_run(int binding, int offset, int count) {
    return is_present(binding) ? fetch_run(binding, offset, count) : packed_run(uvec4(0), uvec4(0));
}

uint bits_in_run(packed_run run, int i) {
    if (DTYPE == AB_FLOAT32)
        return i < 4 ? run.first[i % 4] : run.second[i % 4];
    return run.first[i / 2] >> i % 2 * 16;
}

float element_of(packed_run run, int i) {
    return real_of_bits(DTYPE, bits_in_run(run, i));
}

float[AB_RUN] run_of(vec4 low, vec4 high) {
    return float[](low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w);
}

packed_run pack_run(float run[AB_RUN]) {
    packed_run result = packed_run(uvec4(0), uvec4(0));
    [[unroll]] for (int i = 0; i < 4; i++) {
        if (DTYPE == AB_FLOAT32) {
            result.first[i] = floatBitsToUint(run[i]);
            result.second[i] = floatBitsToUint(run[4 + i]);
        } else {
#ifdef CONVERTS_TO_FLOAT16
            result.first[i] = packFloat2x16(f16vec2(run[2 * i], run[2 * i + 1]));
#else
            result.first[i] = bits_of_real(DTYPE, run[2 * i]) | bits_of_real(DTYPE, run[2 * i + 1]) << 16;
#endif
        }
    }
    return result;
}

void store_run(int offset, int count, packed_run run) {
    int size = size_of(DTYPE), address = address_of(AB_BINDING_OUTPUT, offset, size);
    if (IN_VECTORS) {
        output_vectors[address >> 4] = run.first;
        if (DTYPE == AB_FLOAT32)
            output_vectors[(address >> 4) + 1] = run.second;
        return;
    }
    [[unroll]] for (int i = 0; i < AB_RUN; i++)
        if (i < count)
            store_bytes(address + i * size, size, bits_in_run(run, i));
}
