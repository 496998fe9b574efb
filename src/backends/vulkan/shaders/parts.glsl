// Reductions across `params.parts` neighbouring threads, a power of two. The including shader first defines the type
// TERM, and `combine`.

shared TERM partials[AB_GROUP];

int own_part() {
    return thread_in_group() & params.parts - 1;
}

// Threads past the last position repeat it, since all must reach the barriers.
int own_position() {
    return min(thread_number() >> findLSB(params.parts), frame.count - 1);
}

bool is_spare() {
    return thread_number() >> findLSB(params.parts) >= frame.count;
}

// Combines the parts in a fixed tree, through shared memory, so that the bits do not depend on the subgroup size. Every
// thread does the last few levels for itself, which saves their barriers.
TERM reduce_parts(int reduction, TERM own) {
    const int FEW = 16;
    int thread = thread_in_group();
    partials[thread] = own;
    barrier();
    for (int apart = params.parts / 2; apart >= FEW; apart /= 2) {
        if (own_part() < apart)
            partials[thread] = combine(reduction, partials[thread], partials[thread + apart]);
        barrier();
    }
    TERM last[FEW];
    [[unroll]] for (int i = 0; i < FEW; i++)
        last[i] = partials[thread - own_part() + (i & params.parts - 1)];
    [[unroll]] for (int level = 1; level <= 4; level++)
        if (FEW >> level < params.parts)
            [[unroll]] for (int i = 0; i < FEW >> level; i++)
                last[i] = combine(reduction, last[i], last[i + (FEW >> level)]);
    barrier();
    return last[0];
}
