#include "backends/cuda/kernel_sequence.h"

#include <assert.h>

#include "backends/cuda/select/tensor_map.h"

// One kernel launch, in the form that the driver takes. It points into itself, so it must not be moved.
typedef struct kernel_node {
    ab_gemm_tensor_maps maps;
    CUDA_KERNEL_NODE_PARAMS kernel;
    ab_addresses addresses;
    void *arguments[3];
    bool uses_pdl; // it may start before the previous kernel has ended
    bool cooperative;
} kernel_node;

static size_t count_nodes(const ab_cuda_kernel_sequence *sequence) {
    return sequence->program->calls.count + (sequence->io_control ? 2 : 0);
}

static void *resolve(const ab_place *slots, ab_cuda_location location) {
    return location.present ? (void *)(uintptr_t)(ab_cuda_address(slots[location.slot]) + location.offset)
                            : NULL;
}

static void node_of_call(const ab_cuda_driver *cuda, const ab_cuda_call *call, const ab_place *slots,
                         kernel_node *made) {
    for (int i = 0; i < AB_KERNEL_INPUTS; i++)
        made->addresses.inputs[i] = resolve(slots, call->inputs[i]);
    made->addresses.output = resolve(slots, call->output);
    made->addresses.faults = resolve(slots, call->faults);
    assert(call->grid[2] == 1 || cuda->chip.clusters);
    made->uses_pdl = ab_cuda_has_pdl(&cuda->chip) && !call->without_pdl && !call->cooperative;
    made->cooperative = call->cooperative;
    made->arguments[0] = &made->addresses;
    made->arguments[1] = (void *)&call->args;
    made->arguments[2] = &made->maps;
    made->kernel = (CUDA_KERNEL_NODE_PARAMS){
        .func = cuda->kernels[call->kernel],
        .gridDimX = (unsigned)call->grid[0],
        .gridDimY = (unsigned)call->grid[1],
        .gridDimZ = (unsigned)call->grid[2],
        .blockDimX = (unsigned)call->block[0],
        .blockDimY = (unsigned)call->block[1],
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)call->shared_bytes,
        .kernelParams = made->arguments,
    };
}

static void node_of_transfer(const ab_cuda_driver *cuda, ab_cuda_kernel kernel, const ab_copy_list *copy_list,
                             void *times, kernel_node *made) {
    static const ab_cuda_call transfer = {.grid = {AB_TRANSFER_BLOCKS, 1, 1},
                                          .block = {AB_TRANSFER_THREADS, 1},
                                          .shared_bytes = sizeof(ab_copy_list)};
    node_of_call(cuda, &transfer, NULL, made);
    made->kernel.func = cuda->kernels[kernel];
    made->addresses.inputs[0] = copy_list;
    made->addresses.output = times;
}

static ab_status make_node(ab_cuda_driver *cuda, const ab_cuda_kernel_sequence *sequence, size_t position,
                           kernel_node *made) {
    ab_cuda_io_control_block *io_control = sequence->io_control;
    if (io_control && position == 0) {
        node_of_transfer(cuda, AB_KERNEL_upload, io_control->uploads, &io_control->begin, made);
    } else if (io_control && position == count_nodes(sequence) - 1) {
        node_of_transfer(cuda, AB_KERNEL_download, io_control->downloads, (void *)io_control->ends, made);
    } else {
        const ab_cuda_call *call = &sequence->program->calls.items[position - (io_control ? 1 : 0)];
        node_of_call(cuda, call, sequence->slots, made);
        if (ab_cuda_is_tma_kernel(call->kernel))
            return ab_cuda_encode_tensor_maps(cuda, call, &made->addresses, &made->maps);
    }
    return AB_OK;
}

// Gives the attribute by which the kernel's blocks run together, if they must.
static bool grouping_of(const kernel_node *node, CUlaunchAttribute *attribute) {
    *attribute = node->cooperative
                     ? (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1}
                     : (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                           .value.clusterDim = {1, 1, node->kernel.gridDimZ}};
    return node->cooperative || node->kernel.gridDimZ > 1;
}

static ab_status launch_kernel(ab_cuda_driver *cuda, const kernel_node *node, CUstream stream) {
    const CUDA_KERNEL_NODE_PARAMS *kernel = &node->kernel;
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = {
        kernel->gridDimX,  kernel->gridDimY,       kernel->gridDimZ, kernel->blockDimX, kernel->blockDimY,
        kernel->blockDimZ, kernel->sharedMemBytes, stream,           attributes,        0};
    if (node->uses_pdl)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    config.numAttrs += grouping_of(node, &attributes[config.numAttrs]);
    return AB_CUDA_CALL(cuda, LaunchKernelEx, &config, kernel->func, kernel->kernelParams, NULL);
}

ab_status ab_cuda_sequence_launch(ab_cuda_driver *cuda, const ab_cuda_kernel_sequence *sequence,
                                  CUstream stream) {
    for (size_t position = 0; position < count_nodes(sequence); position++) {
        kernel_node next;
        AB_TRY(make_node(cuda, sequence, position, &next));
        // The first kernel never uses PDL, because earlier work on the stream may be writing the weights.
        next.uses_pdl &= position > 0;
        AB_TRY(launch_kernel(cuda, &next, stream));
    }
    return AB_OK;
}

static ab_status add_nodes(ab_cuda_driver *cuda, const ab_cuda_kernel_sequence *sequence, CUgraph graph) {
    static const CUgraphEdgeData uses_pdl = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                             .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CUgraphNode previous = NULL, node = NULL;
    for (size_t position = 0; position < count_nodes(sequence); position++, previous = node) {
        kernel_node next;
        AB_TRY(make_node(cuda, sequence, position, &next));
        AB_TRY(AB_CUDA_CALL(cuda, GraphAddKernelNode, &node, graph, NULL, 0, &next.kernel));
        CUlaunchAttribute grouping;
        if (grouping_of(&next, &grouping))
            AB_TRY(AB_CUDA_CALL(cuda, GraphKernelNodeSetAttribute, node, grouping.id, &grouping.value));
        if (previous)
            AB_TRY(AB_CUDA_CALL(cuda, GraphAddDependencies, graph, &previous, &node,
                                next.uses_pdl ? &uses_pdl : NULL, 1));
    }
    return AB_OK;
}

ab_status ab_cuda_sequence_instantiate(ab_cuda_driver *cuda, const ab_cuda_kernel_sequence *sequence,
                                       CUgraphExec *executable) {
    CUgraph graph = NULL;
    AB_TRY(AB_CUDA_CALL(cuda, GraphCreate, &graph, 0));
    ab_status status = add_nodes(cuda, sequence, graph);
    if (status == AB_OK)
        status = AB_CUDA_CALL(cuda, GraphInstantiateWithFlags, executable, graph, 0);
    cuda->api.GraphDestroy(graph);
    return status;
}
