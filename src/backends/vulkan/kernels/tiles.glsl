// A workgroup's share of a product.
#include "product.glsl"

struct tile {
    int first_row, first_column, rows; // there are no rows in a spare workgroup's
};

// Neighbouring workgroups share their rows of A.
tile own_tile() {
    int across = ceil_div(params.columns, AB_TILE), down = ceil_div(params.rows, AB_TILE);
    int band = group_number() / across, matrix = band / down, row = band % down * AB_TILE;
    int rows = matrix < frame.count / params.rows ? min(params.rows - row, AB_TILE) : 0;
    return tile(matrix * params.rows + row, group_number() % across * AB_TILE, rows);
}

// A tiled kernel leaves its sums in shared memory, and defines this. Neighbouring threads then store neighbours.
float sum_at(int row, int column);

void finish_tile(tile own) {
    for (int i = thread_in_group(); i < own.rows * AB_TILE; i += int(gl_WorkGroupSize.x)) {
        int row = i / AB_TILE, column = i % AB_TILE;
        if (own.first_column + column < params.columns)
            finish_element(own.first_row + row, own.first_column + column, sum_at(row, column));
    }
}
