// The caching allocator, with two streams and one block to fight over.
#include "lazy_backend.h"

enum { SIZE = 512 };

static ab_device *device;
static ab_stream home, other;
static ab_block block;

static void set_up(size_t memory_limit) {
    device = lazy_open((ab_device_options){.memory_limit = memory_limit});
    REQUIRE_OK(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &home));
    REQUIRE_OK(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &other));
    REQUIRE_OK(ab_block_alloc(home, AB_MEMORY_DEVICE, SIZE, &block));
}

static void tear_down(void) {
    ab_memory_stats stats = AB_MEMORY_STATS_INIT;
    ab_device_memory_stats(device, AB_MEMORY_DEVICE, &stats);
    REQUIRE(stats.cached == stats.reserved);
    REQUIRE(ab_memory_trim(device, AB_FOREVER) == stats.reserved);
    REQUIRE_OK(ab_stream_release(home));
    REQUIRE_OK(ab_stream_release(other));
    ab_device_release(device);
    lazy_require_closed();
}

// Whatever a stream is given, no other stream may still have work on.
static void borrow_on(ab_stream stream) {
    ab_block mine;
    ab_time patience_ends = ab_clock_after(AB_MILLISECONDS(1000));
    if (ab_block_alloc(stream, AB_MEMORY_DEVICE, SIZE, &mine) != AB_OK) {
        REQUIRE(ab_clock_now() >=
                patience_ends); // another thread stalled inside the stream for all that time
        return;
    }
    REQUIRE(!lazy_is_busy(mine.data, stream));
    lazy_launch(stream, mine.data);
    REQUIRE_OK(ab_block_free(mine));
}

static void borrow_at_home(void) {
    borrow_on(home);
}

static void borrow_on_the_other(void) {
    borrow_on(other);
}

static int frees;

static void free_the_block(void) {
    if (ab_block_free(block) == AB_OK)
        frees++;
}

static void double_free_and_reuse(void) {
    set_up(0);
    EXPLORE_TOGETHER(free_the_block, free_the_block, borrow_at_home);
    REQUIRE(frees == 1);
    tear_down();
}

static void use_on_the_other_and_free(void) {
    REQUIRE_OK(ab_block_record_stream(block, other));
    lazy_launch(other, block.data);
    REQUIRE_OK(ab_block_free(block));
}

static void synchronize_the_other(void) {
    REQUIRE_OK(ab_stream_synchronize(other, AB_FOREVER));
}

static void cross_stream_reuse(void) {
    set_up(0);
    EXPLORE_TOGETHER(use_on_the_other_and_free, synchronize_the_other, borrow_at_home);
    tear_down();
}

static void reuse_from_another_shard(void) {
    set_up(0);
    lazy_launch(home, block.data);
    REQUIRE_OK(ab_block_free(block));
    EXPLORE_TOGETHER(borrow_at_home, borrow_on_the_other);
    tear_down();
}

static void trim(void) {
    ab_memory_trim(device, AB_NO_WAIT);
}

static void shortage_and_trim(void) {
    set_up(SIZE);
    lazy_launch(home, block.data);
    REQUIRE_OK(ab_block_free(block));
    EXPLORE_TOGETHER(trim, borrow_on_the_other);
    tear_down();
}

const scenario scenarios[] = {
    {"double_free_and_reuse", double_free_and_reuse},
    {"cross_stream_reuse", cross_stream_reuse},
    {"reuse_from_another_shard", reuse_from_another_shard},
    {"shortage_and_trim", shortage_and_trim},
    {NULL, NULL},
};
