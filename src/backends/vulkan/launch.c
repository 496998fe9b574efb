#include "backends/vulkan/launch.h"

#include "backends/vulkan/driver/memory.h"
#include "base/checked.h"

enum { BINDINGS = AB_BINDING_PARAMS + 1, LARGEST_UPDATE = 65536, LONGEST_ROW = 65535 };
enum { BEGINNING, END };

// An executable. It has a command pool of its own, since any thread may destroy it.
typedef struct recording {
    VkCommandPool pool;
    VkCommandBuffer commands;
} recording;

static ab_status find_range(ab_vulkan *vk, const ab_place *slots, ab_vulkan_range range,
                            VkDescriptorBufferInfo *found) {
    ab_vulkan_location location;
    AB_TRY(ab_vulkan_locate(vk, ab_place_advance(slots[range.slot], range.offset), range.size, &location));
    if (location.offset % AB_SLOT_ALIGNMENT != 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "a tensor on the device is not aligned to %d bytes",
                       AB_SLOT_ALIGNMENT);
    *found = (VkDescriptorBufferInfo){location.buffer, location.offset, range.size};
    return AB_OK;
}

// Every binding needs a valid descriptor, so one that the shader will not touch is bound to the parameters.
static ab_status record_dispatch(ab_vulkan *vk, VkCommandBuffer commands, const ab_vulkan_dispatch *dispatch,
                                 const ab_place *slots) {
    VkDescriptorBufferInfo buffers[BINDINGS];
    VkWriteDescriptorSet writes[BINDINGS];
    for (uint32_t i = 0; i < BINDINGS; i++) {
        bool shown = dispatch->ranges[i].size > 0;
        if (shown)
            AB_TRY(find_range(vk, slots, dispatch->ranges[i], &buffers[i]));
        writes[i] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           .dstBinding = i,
                                           .descriptorCount = 1,
                                           .descriptorType = ab_vulkan_binding_type(i),
                                           .pBufferInfo = &buffers[shown ? i : AB_BINDING_PARAMS]};
    }
    vk->api.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch->pipeline);
    vk->api.CmdPushDescriptorSetKHR(commands, VK_PIPELINE_BIND_POINT_COMPUTE, vk->pipelines->layout, 0,
                                    BINDINGS, writes);
    int64_t rows = ab_ceil_div(dispatch->groups, LONGEST_ROW);
    vk->api.CmdDispatch(commands, (uint32_t)ab_ceil_div(dispatch->groups, rows), (uint32_t)rows, 1);
    return AB_OK;
}

static ab_status record_params(ab_vulkan *vk, VkCommandBuffer commands, const ab_vulkan_program *program,
                               const ab_place *slots) {
    for (size_t done = 0; done < program->params.count; done += LARGEST_UPDATE) {
        size_t size = (size_t)ab_min((int64_t)(program->params.count - done), LARGEST_UPDATE);
        VkDescriptorBufferInfo target;
        AB_TRY(find_range(vk, slots, (ab_vulkan_range){AB_SLOT_SCRATCH, program->params_offset + done, size},
                          &target));
        vk->api.CmdUpdateBuffer(commands, target.buffer, target.offset, size, program->params.items + done);
    }
    return AB_OK;
}

// The first barrier also follows the uploads, and the last precedes the downloads.
static ab_status record_program(ab_vulkan *vk, VkCommandBuffer commands, const ab_program *program,
                                const ab_place *slots) {
    const ab_vulkan_program *own = (const ab_vulkan_program *)program;
    AB_TRY(record_params(vk, commands, own, slots));
    ab_vulkan_barrier(vk, commands);
    for (size_t i = 0; i < own->dispatches.count; i++) {
        if (i > 0 && own->dispatches.items[i].follows_barrier)
            ab_vulkan_dispatch_barrier(vk, commands);
        AB_TRY(record_dispatch(vk, commands, &own->dispatches.items[i], slots));
    }
    ab_vulkan_barrier(vk, commands);
    return AB_OK;
}

static ab_status record_executable(ab_vulkan *vk, const ab_program *program, const ab_place *slots,
                                   recording *made) {
    AB_TRY(ab_vulkan_pool_create(vk, &made->pool));
    AB_TRY(ab_vulkan_begin(vk, made->pool, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, &made->commands));
    AB_TRY(record_program(vk, made->commands, program, slots));
    return AB_VULKAN_CALL(vk, EndCommandBuffer, made->commands);
}

ab_status ab_vulkan_executable_create(ab_vulkan *vk, const ab_program *program, const ab_place *slots,
                                      ab_executable **executable) {
    recording *own = AB_NEW(recording);
    if (!own)
        return AB_FAIL_NO_MEMORY();
    ab_status status = record_executable(vk, program, slots, own);
    if (status == AB_OK)
        *executable = (ab_executable *)own;
    else
        ab_vulkan_executable_destroy((ab_driver *)vk, (ab_executable *)own);
    return status;
}

void ab_vulkan_executable_destroy(ab_driver *driver, ab_executable *executable) {
    ab_vulkan *vk = (ab_vulkan *)driver;
    ab_vulkan_call_guard guard;
    if (ab_vulkan_call_enter(&guard)) {
        vk->api.DestroyCommandPool(vk->device, ((recording *)executable)->pool, NULL);
        ab_vulkan_call_leave(&guard);
    }
    ab_free(executable);
}

static ab_status await_interval(ab_vulkan *vk, ab_vulkan_stream *stream, ab_interval *interval) {
    uint64_t begin = 0, end = 0;
    AB_TRY(ab_vulkan_drain(vk, stream));
    AB_TRY(ab_vulkan_read_time(vk, stream->timestamps, BEGINNING, &begin));
    AB_TRY(ab_vulkan_read_time(vk, stream->timestamps, END, &end));
    interval->begin = (int64_t)((long double)(begin & vk->chip.tick_mask) * vk->chip.tick_nanoseconds);
    interval->end = interval->begin + ab_vulkan_nanoseconds_between(vk, begin, end);
    return AB_OK;
}

ab_status ab_vulkan_launch(ab_vulkan *vk, ab_vulkan_stream *stream, const ab_launch *launch) {
    ab_vulkan_submission submission;
    AB_TRY(ab_vulkan_submission_begin(vk, stream, &submission));
    if (launch->finished)
        ab_vulkan_record_time(vk, submission.commands, stream->timestamps, BEGINNING);
    AB_TRY(ab_vulkan_record_transfers(vk, submission.commands, launch->uploads, launch->upload_count));
    AB_TRY(launch->executable
               ? ab_vulkan_submission_insert(vk, &submission, ((recording *)launch->executable)->commands)
               : record_program(vk, submission.commands, launch->program, launch->slots));
    AB_TRY(ab_vulkan_record_transfers(vk, submission.commands, launch->downloads, launch->download_count));
    if (launch->finished)
        ab_vulkan_record_time(vk, submission.commands, stream->timestamps, END);
    AB_TRY(ab_vulkan_submission_submit(vk, &submission));
    return launch->finished ? await_interval(vk, stream, launch->finished) : AB_OK;
}
