// Scatter. Updates that go to the same place must take effect in their order, so the slices of the updates
// are sorted by their targets, and one thread applies all those that reach an element.
#include "backends/cuda/kernels/copy/indices.cuh"
#include "backends/cuda/kernels/reduce/combine.cuh"

constexpr int THREADS = 256;
constexpr int64_t NOWHERE = -1;

// Gives each slice's offset in the output.
AB_KERNEL(scatter_targets, ab_gather_args, THREADS) {
    const int64_t slice = thread_index();
    if (slice >= args.units)
        return;
    int64_t target = offset_of(args.axes, args.data, slice);
    pdl_wait();
    const bool in_range = follow_indices(at, args, slice, target);
    static_cast<int64_t *>(at.output)[slice] = in_range ? target : NOWHERE;
}

// The element is stored after each update, so that it is rounded or wrapped as often as on the CPU.
template <class V>
AB_DEVICE void fold(const ab_addresses &at, const ab_scatter_args &args, int64_t to, int64_t from) {
    Carried<V>::store(args.dtype, at.output, to,
                      combine(args.reduction, Carried<V>::load(args.dtype, at.output, to),
                              Carried<V>::load(args.dtype, at.inputs[AB_SCATTER_UPDATES], from)));
}

AB_KERNEL(scatter, ab_scatter_args, THREADS) {
    int64_t rank = thread_index();
    const int64_t element = divmod(rank, args.slice_elements);
    if (rank >= args.slice_count)
        return;
    const int64_t *targets = input<int64_t>(at, AB_SCATTER_TARGETS),
                  *order = input<int64_t>(at, AB_SCATTER_ORDER);
    pdl_wait();
    const int64_t target = targets[order[rank]], to = target + offset_of(args.within, args.output, element);
    auto meets = [&](int64_t other) {
        return other >= 0 && other < args.slice_count && targets[order[other]] == target;
    };
    auto offset = [&](const ab_strides &strides) {
        return offset_of(args.slices, strides, order[rank]) + offset_of(args.within, strides, element);
    };
    if (target == NOWHERE) {
        raise_fault(at, offset(args.fault_row), args.fault_tag);
    } else if (!args.reduces && !meets(rank + 1)) {
        with_unit(args.element_bytes, [&](auto zero) {
            using Unit = decltype(zero);
            static_cast<Unit *>(at.output)[to] = input<Unit>(at, AB_SCATTER_UPDATES)[offset(args.updates)];
        });
    } else if (args.reduces && !meets(rank - 1)) {
        for (; meets(rank); rank++) {
            const int64_t from = offset(args.updates);
            if (args.dtype == AB_FLOAT64)
                fold<double>(at, args, to, from);
            else if (is_float(args.dtype))
                fold<float>(at, args, to, from);
            else if (is_signed(args.dtype))
                fold<int64_t>(at, args, to, from);
            else
                fold<uint64_t>(at, args, to, from);
        }
    }
}
