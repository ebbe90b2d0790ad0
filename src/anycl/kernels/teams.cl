// Reductions within a vector, and within a team: TEAM work-items of a group, which lie TEAM_STEP apart.

#define SUM(a, b) ((a) + (b))
#define PROD(a, b) ((a) * (b))
// For a softmax's peak. A NaN that this passes over still reaches the sum of the exponentials.
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#if IS_FLOAT
#define MAX(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define MIN(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#else
#define MAX(a, b) max((a), (b))
#define MIN(a, b) min((a), (b))
#endif

// Replaces the lanes of `vector` from `count` on with `filler`. Mesa 22 gets a signed `count` wrong.
#if RAGGED
#define FILL_LANES(vector, count, filler) (LANE_NUMBERS < (MASK)(uint)(count) ? (vector) : (VECTOR)(filler))
#else
#define FILL_LANES(vector, count, filler) (vector)
#endif

#define HALVED(combine, lanes, from) const JOIN(SCALAR, lanes) by##lanes = combine((from).lo, (from).hi)
#if WIDTH == 16
#define FOLD_LANES(combine, result, vector) { HALVED(combine, 8, vector); HALVED(combine, 4, by8); \
    HALVED(combine, 2, by4); result = combine(by2.x, by2.y); }
#elif WIDTH == 8
#define FOLD_LANES(combine, result, vector) { HALVED(combine, 4, vector); HALVED(combine, 2, by4); \
    result = combine(by2.x, by2.y); }
#elif WIDTH == 4
#define FOLD_LANES(combine, result, vector) { HALVED(combine, 2, vector); result = combine(by2.x, by2.y); }
#elif WIDTH == 2
#define FOLD_LANES(combine, result, vector) result = combine((vector).x, (vector).y);
#else
#define FOLD_LANES(combine, result, vector) result = (vector);
#endif

// Leaves the reduction of the team's `value`s in each of them. Every item of the group must get here.
#define MEMBER (ITEM / TEAM_STEP % TEAM)
#if TEAM == 1
#define TEAM_SCRATCH(type)
#define FOLD_TEAM(combine, value)
#elif SHUFFLES
#define TEAM_SCRATCH(type) LOCAL_ARRAY(float, scratch, GROUP_SIZE / SMALLEST_SUB_GROUP + 1)
#define FOLD_TEAM(combine, value) { \
    UNROLL for (int distance = min(TEAM, SUB_GROUP) / 2; distance; distance /= 2) { \
        const float other = exchanged(value, distance); \
        value = combine(value, other); \
    } \
    if (TEAM > SUB_GROUP) { \
        barrier(CLK_LOCAL_MEM_FENCE); \
        if (ITEM % SUB_GROUP == 0) scratch[ITEM / SUB_GROUP] = value; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        local const float *folded = scratch + (ITEM - MEMBER) / SUB_GROUP; \
        value = folded[0]; \
        UNROLL for (int next = 1; next < TEAM / SUB_GROUP; next++) value = combine(value, folded[next]); \
    } }
#else
// Two levels of gathering take fewer barriers than a tree.
#define FIRST_LEVEL (TEAM > 64 ? 16 : TEAM > 8 ? 8 : 1)
#define TEAM_SCRATCH(type) LOCAL_ARRAY(type, scratch, GROUP_SIZE)
#define FOLD_TEAM(combine, value) { \
    scratch[ITEM] = value; \
    barrier(CLK_LOCAL_MEM_FENCE); \
    if (MEMBER < FIRST_LEVEL) { \
        for (int other = FIRST_LEVEL; other < TEAM; other += FIRST_LEVEL) \
            value = combine(value, scratch[ITEM + other * TEAM_STEP]); \
        scratch[ITEM] = value; \
    } \
    barrier(CLK_LOCAL_MEM_FENCE); \
    value = scratch[ITEM - MEMBER * TEAM_STEP]; \
    for (int other = 1; other < FIRST_LEVEL; other++) \
        value = combine(value, scratch[ITEM + (other - MEMBER) * TEAM_STEP]); \
    barrier(CLK_LOCAL_MEM_FENCE); }
#endif
