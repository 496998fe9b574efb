// The fields of ab_vulkan_tiling.
layout(constant_id = AB_CONSTANT_TILING) const int ROWS = 64;
layout(constant_id = AB_CONSTANT_TILING + 1) const int COLUMNS = 64;
layout(constant_id = AB_CONSTANT_TILING + 2) const int STEP = 8;
layout(constant_id = AB_CONSTANT_TILING + 3) const int BANDS = 2;
layout(constant_id = AB_CONSTANT_TILING + 4) const int STRIPS = 2;
layout(constant_id = AB_CONSTANT_TILING + 5) const int SLICES = 1;

const int THREADS = int(gl_WorkGroupSize.x), QUAD = 4;
