// Reading and writing operands. Offsets count elements, or units of a stated size.

// Inputs are read by whole words, so that one view of each serves all types, or else by vectors.
#define INPUT(number) layout(binding = number) readonly buffer Input##number { uint words[]; } input##number
INPUT(0);
INPUT(1);
INPUT(2);
INPUT(3);
INPUT(4);
INPUT(5);
INPUT(6);
INPUT(7);

#define VECTORS(number) layout(binding = number) readonly buffer Vectors##number { uvec4 vectors[]; } vectorized##number
VECTORS(0);
VECTORS(1);
VECTORS(2);
VECTORS(3);
VECTORS(4);
VECTORS(5);
VECTORS(6);
VECTORS(7);

layout(binding = AB_BINDING_OUTPUT) writeonly buffer Vectors {
    uvec4 output_vectors[];
};
layout(binding = AB_BINDING_OUTPUT) writeonly buffer Words {
    uint output_words[];
};
layout(binding = AB_BINDING_OUTPUT) writeonly buffer Halves {
    uint16_t output_halves[];
};
layout(binding = AB_BINDING_OUTPUT) writeonly buffer Bytes {
    uint8_t output_bytes[];
};

bool is_present(int binding) {
    return frame.operands[binding].dtype != AB_DTYPE_NONE;
}

int address_of(int binding, int offset, int size) {
    return frame.operands[binding].first + offset * size;
}

uint load_word(int binding, int word) {
    switch (binding) {
    case 0: return input0.words[word];
    case 1: return input1.words[word];
    case 2: return input2.words[word];
    case 3: return input3.words[word];
    case 4: return input4.words[word];
    case 5: return input5.words[word];
    case 6: return input6.words[word];
    default: return input7.words[word];
    }
}

// The bytes from `address` to the end of their word.
uint load_bytes(int binding, int address) {
    return load_word(binding, address >> 2) >> 8 * (address & 3);
}

void store_bytes(int address, int size, uint bits) {
    if (size >= 4)
        output_words[address >> 2] = bits;
    else if (size == 2)
        output_halves[address >> 1] = uint16_t(bits);
    else
        output_bytes[address] = uint8_t(bits);
}

float load_real(int binding, int dtype, int offset) {
    return real_of_bits(dtype, load_bytes(binding, address_of(binding, offset, size_of(dtype))));
}

// The first token of a packed batch's sequence, and its length.
ivec2 load_sequence(int offsets_binding, int sequence) {
    int first = int(load_bytes(offsets_binding, address_of(offsets_binding, sequence, 4)));
    return ivec2(first, int(load_bytes(offsets_binding, address_of(offsets_binding, sequence + 1, 4))) - first);
}

void store_real(int dtype, int offset, float x) {
    int size = size_of(dtype);
    store_bytes(address_of(AB_BINDING_OUTPUT, offset, size), size, bits_of_real(dtype, x));
}

// These two functions take the element type from the frame, and not from a specialisation constant.
uint64_t load_value(int binding, int offset) {
    int dtype = frame.operands[binding].dtype, size = size_of(dtype), address = address_of(binding, offset, size);
    uint low = load_bytes(binding, address), high = size == 8 ? load_bytes(binding, address + 4) : 0;
    return is_float(dtype) ? carried(real_of_bits(dtype, low)) : wrapped(dtype, joined(low, high));
}

void store_value(int offset, uint64_t value) {
    int dtype = frame.operands[AB_BINDING_OUTPUT].dtype, size = size_of(dtype);
    int address = address_of(AB_BINDING_OUTPUT, offset, size);
    store_bytes(address, size, is_float(dtype) ? bits_of_real(dtype, real_in(value)) : uint(value));
    if (size == 8)
        store_bytes(address + 4, size, uint(value >> 32));
}

// Moves a unit of the first input to the output, or writes zeros there.
void move_unit(int size, bool exists, int from, int to) {
    int source = address_of(0, from, size), target = address_of(AB_BINDING_OUTPUT, to, size);
    if (size == AB_VECTOR_BYTES)
        output_vectors[target >> 4] = exists ? vectorized0.vectors[source >> 4] : uvec4(0);
    else
        for (int done = 0; done < size; done += 4)
            store_bytes(target + done, size, exists ? load_bytes(0, source + done) : 0);
}
