// Devices: where models run. The rules shared by all declarations are in abreast.h.
#ifndef ABREAST_DEVICE_H
#define ABREAST_DEVICE_H

#include <abreast/status.h>

typedef struct ab_device ab_device;

typedef struct ab_device_options {
    size_t size;
    // The most bytes of weights, activations, pinned memory, caches and outputs in flight, together. With 0,
    // the process's host memory for those is still bounded, at 7/8 of the machine's or the cgroup's.
    size_t memory_limit;
    int threads; // CPU cores to use; 0 for as many as the affinity mask and the cgroup quota allow
    // Batches in flight at once. With 0 the back end chooses, and adds spare lanes for models that have
    // nothing running.
    int lanes;
    int streams; // the default stream and those that can be leased at once, up to 1024; 0 for 32
    int reserved;
} ab_device_options;
#define AB_DEVICE_OPTIONS_INIT                                                                               \
    { sizeof(ab_device_options), 0, 0, 0, 0, 0 }

// Opens "cpu", "cuda", "cuda:N", "vulkan", "vulkan:N", or "auto" (also NULL): the first CUDA GPU that works,
// else the CPU. A named device that is missing is AB_UNAVAILABLE, with the cause and the remedy. With default
// options, every caller gets the process's one shared instance of that device, so models share its cores and
// lanes. Any other options make a private instance. The caller owns one reference to `*device`.
//
// Several names of one back end, such as "cuda:0,cuda:1", open a group. Each name is opened as it would be
// alone, with these options, and a repeated name gives a further instance. A model on a group has a replica
// on each member. Streams and device memory belong to one member, so the calls that make them refuse a group.
AB_API ab_status ab_device_open(const char *name, const ab_device_options *options, ab_device **device);

#define AB_MAX_MEMBERS 64

// A group's members, in the order of their names; NULL past the last. Any other device is its own only
// member. Any thread; the result is borrowed from `device`.
AB_API ab_device *ab_device_member(const ab_device *device, size_t index);

// Why "auto" took the CPU on a machine with an NVIDIA GPU, as a cause and a remedy. It is NULL if that has
// not happened in this process, or if CUDA_VISIBLE_DEVICES hides the GPU. Loading a model with no device
// opens "auto" too. The library never prints, so a program should show this to its user. Any thread; a static
// string, which keeps the first reason.
AB_API const char *ab_device_fallback_reason(void);

// Any thread; the caller must hold a reference. Tensors and models hold their own.
AB_API void ab_device_retain(ab_device *device);
AB_API void ab_device_release(ab_device *device);

// Waits for the work and callbacks on the device's streams, then drops the caller's reference. The last
// reference to go waits for that work however long it takes; this is the way to bound the wait. On failure
// the reference is still the caller's, and after AB_TIMED_OUT the message says what is left. Any thread.
AB_API ab_status ab_device_close(ab_device *device, ab_timeout timeout);

// Returns AB_OK, or the error by which the device was lost, which is permanent. After such an error every
// wait ends with it, pending callbacks receive it, and everything can still be released. A group is lost
// only once all its members are, and then gives the first one's error. Any thread.
AB_API ab_status ab_device_health(ab_device *device);

// "cpu", "cuda:N" or "vulkan:N", and the hardware's own name. A group lists its members', as in
// "cuda:0,cuda:1". Any thread; the strings live as long as the device.
AB_API const char *ab_device_name(const ab_device *device);
AB_API const char *ab_device_description(const ab_device *device);

// The name of back end `index` ("cuda", "cpu", "vulkan"), whether or not it can run here; NULL past the last.
// Opening it tells whether it can. Any thread; a static string.
AB_API const char *ab_backend_name(size_t index);

#endif
