// A stable sort of each row. One launch sorts runs of `run` elements, and each MERGING launch doubles the runs.
// Between launches an element is its key and its first place in the row. The FINAL launch stores places only.

#if FINAL
#define PUT(at, key, place) order[order_offset + (at)] = (place)
#else
#define PUT(at, key, place) (keys[keys_offset + (at)] = (key), places[places_offset + (at)] = (place))
#endif

#if MERGING
// Each item finds where its SPAN results begin in the two runs, and merges from there.
KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX piece = task * GROUP_SIZE + ITEM, row = DIVIDE(piece, row_pieces);
        if (row >= rows) return;
        const INDEX first = (piece - row * row_pieces) * SPAN, pair = DIVIDE(first, run) / 2 * 2 * run;
        const INDEX middle = pair + min(run, columns - pair), end = middle + min(run, columns - middle);
        global const KEY *from = old_keys + old_keys_offset + row * columns;
        INDEX left = pair + max(first - pair - (end - middle), (INDEX)0), limit = min(first, middle);
        while (left < limit) {
            const INDEX guess = left + (limit - left) / 2;
            if (from[guess] <= from[middle + (first - guess) - 1]) left = guess + 1;
            else limit = guess;
        }
        INDEX right = middle + (first - left);
        for (INDEX at = first; at < min(first + SPAN, end); at++) {
            const KEY early = from[min(left, middle - 1)], late = from[min(right, end - 1)];
            const int takes_left = (right == end) | ((left < middle) & (early <= late));
            const INDEX taken = row * columns + (takes_left ? left : right);
            PUT(row * columns + at, takes_left ? early : late, old_places[old_places_offset + taken]);
            left += takes_left;
            right += 1 - takes_left;
        }
    }
}
#elif USES_WORK_GROUPS
// A bitonic network on a tile in local memory. `run` is a power of two, so a tile holds one run or several.
KERNEL(PARAMETERS) {
    local KEY tile_keys[TILE];
    local ushort tile_places[TILE];
    EACH_TASK(task) {
#define LOCATE(slot) \
    const INDEX run_number = task * (TILE >> run_bits) + ((slot) >> run_bits), row = DIVIDE(run_number, row_runs); \
    const INDEX first = (run_number - row * row_runs) * run, column = first + ((slot) & (run - 1)); \
    const bool is_inside = row < rows && column < columns
        for (int slot = ITEM; slot < TILE; slot += GROUP_SIZE) {
            LOCATE(slot);
            tile_keys[slot] = is_inside ? key_of(source(ARGUMENTS, row, column, 1)) : ~(KEY)0;
            tile_places[slot] = column - first;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int span = 1, distance = 1; span < run;) {
            for (int pair = ITEM; pair < TILE / 2; pair += GROUP_SIZE) {
                // The first step of a stage mirrors, so that every comparison points the same way.
                const int low = 2 * pair - (pair & (distance - 1));
                const int high = low ^ (distance == span ? 2 * span - 1 : distance);
                const KEY low_key = tile_keys[low], high_key = tile_keys[high];
                const ushort low_place = tile_places[low], high_place = tile_places[high];
                if (low_key > high_key || (low_key == high_key && low_place > high_place)) {
                    tile_keys[low] = high_key, tile_places[low] = high_place;
                    tile_keys[high] = low_key, tile_places[high] = low_place;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            distance /= 2;
            if (!distance) distance = span *= 2;
        }
        for (int slot = ITEM; slot < TILE; slot += GROUP_SIZE) {
            LOCATE(slot);
            if (is_inside) PUT(row * columns + column, tile_keys[slot], first + tile_places[slot]);
        }
    }
}
#else
// Insertion for a short run. Otherwise one counting pass for each byte in which the keys differ, lowest first.
KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX row = DIVIDE(task, row_runs), first = (task - row * row_runs) * run;
        const INDEX count = min(run, columns - first), start = row * columns + first;
        global KEY *from = keys + keys_offset + start, *to = spare_keys + spare_keys_offset + start;
        global PLACE *from_places = places + places_offset + start;
        global PLACE *to_places = spare_places + spare_places_offset + start;
        for (INDEX at = 0; at < count; at++) {
            from[at] = key_of(source(ARGUMENTS, row, first + at, 1));
            from_places[at] = first + at;
        }
        for (INDEX at = 1; at < count && count <= SHORT_RUN; at++) {
            const KEY key = from[at];
            INDEX hole = at;
            for (; hole && from[hole - 1] > key; hole--)
                from[hole] = from[hole - 1], from_places[hole] = from_places[hole - 1];
            from[hole] = key, from_places[hole] = first + at;
        }
        KEY differing = 0;
        for (INDEX at = 1; at < count && count > SHORT_RUN; at++) differing |= from[at] ^ from[0];
        for (int shift = 0; differing; shift += 8, differing >>= 8) {
            if (!(differing & 255)) continue;
            PLACE next[256];
            for (int digit = 0; digit < 256; digit++) next[digit] = 0;
            for (INDEX at = 0; at < count; at++) next[(from[at] >> shift) & 255]++;
            PLACE total = 0;
            for (int digit = 0; digit < 256; digit++) total += next[digit], next[digit] = total - next[digit];
            for (INDEX at = 0; at < count; at++) {
                const PLACE target = next[(from[at] >> shift) & 255]++;
                to[target] = from[at], to_places[target] = from_places[at];
            }
            global KEY *const sorted = to;
            global PLACE *const sorted_places = to_places;
            to = from, to_places = from_places, from = sorted, from_places = sorted_places;
        }
        for (INDEX at = 0; at < count; at++) PUT(start + at, from[at], from_places[at]);
    }
}
#endif
