// Finishes a run of a product's sums, and returns it in the output's type. An absent bias or residual is 0.
packed_run finished_run(ab_vulkan_epilogue epilogue, float run[AB_RUN], float scale, packed_run bias, packed_run residual) {
    bool is_gated = epilogue.gated != 0;
    [[unroll]] for (int i = 0; i < AB_RUN; i++)
        run[i] = run[i] * scale + element_of(bias, i) + (is_gated ? 0 : element_of(residual, i));
    // One branch for the whole run lets its elements' arithmetic overlap.
    [[unroll]] for (int activation = AB_ACTIVATION_RELU; activation < AB_ACTIVATION_COUNT; activation++)
        if (activation == epilogue.activation)
            [[unroll]] for (int i = 0; i < AB_RUN; i++)
                run[i] = activate(activation, epilogue, run[i]);
    if (is_gated)
        [[unroll]] for (int i = 0; i < AB_RUN; i++)
            run[i] *= element_of(residual, i);
    return pack_run(run);
}
