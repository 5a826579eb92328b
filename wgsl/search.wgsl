// Exact searches among a map's nodes: `nearest` for assigning and training, `neighbours` for
// embedding.
//
// Distances are sums of squared differences, as on the CPU, and both entry points add them in the
// same order. Nodes are visited by *slot*, in an order that jumps about the grid, so that a cell
// soon has near ones and turns the rest away. A dispatch covers one span of slots, and leaves its
// state in the buffers for the next.

struct Job {
    cells: u32,
    markers: u32,
    nodes: u32,
    // Slot s holds node (s * jump) % nodes.
    jump: u32,
    // The length, in the data's units, of a scaled distance of 1.
    unit: f32,
    k: u32,
}

@group(0) @binding(0) var<uniform> job: Job;
// The slots from x up to y. Both are multiples of 32.
@group(0) @binding(1) var<uniform> span: vec2u;
// By tile, then marker, then cell.
@group(0) @binding(2) var<storage> cells: array<f32>;
// A row of nodes, then a row of distances (squared and scaled until the last span).
@group(0) @binding(3) var<storage, read_write> results: array<u32>;
// Each marker's weight over `unit`.
@group(0) @binding(4) var<storage> factors: array<f32>;
// Scaled codes by 32 slots, then marker, then block of 16. Spare slots repeat the last node.
@group(0) @binding(5) var<storage> blocks: array<array<mat4x4f, 2>>;
// Each cell's heap, by entry, then cell.
@group(0) @binding(6) var<storage, read_write> found: array<vec2f>;

const TILE = 1024u;
const FAR = 3e38;
// The size that scaled cells are clipped to: `CLIP` of rust/core/src/som/scaling.rs.
override CLIP: f32;

struct Best {
    node: u32,
    square: f32,
}

fn node_of(slot: u32) -> u32 {
    return slot * job.jump % job.nodes;
}

// Where a cell's first marker is in `cells`.
fn start_of(cell: u32) -> u32 {
    return cell / TILE * TILE * job.markers + cell % TILE;
}

fn scaled(start: u32, marker: u32) -> f32 {
    return clamp(cells[start + marker * TILE] * factors[marker], -CLIP, CLIP);
}

fn add_squares(sums: mat4x4f, codes: mat4x4f, x: f32) -> mat4x4f {
    let gaps = mat4x4f(codes[0] - x, codes[1] - x, codes[2] - x, codes[3] - x);
    return mat4x4f(
        fma(gaps[0], gaps[0], sums[0]),
        fma(gaps[1], gaps[1], sums[1]),
        fma(gaps[2], gaps[2], sums[2]),
        fma(gaps[3], gaps[3], sums[3]),
    );
}

// One bit for each of a block's squares that is at most `bound`.
fn at_most(squares: mat4x4f, bound: f32) -> u32 {
    let bounds = vec4f(bound);
    let bits = select(vec4u(), vec4u(0x1, 0x2, 0x4, 0x8), squares[0] <= bounds)
        | select(vec4u(), vec4u(0x10, 0x20, 0x40, 0x80), squares[1] <= bounds)
        | select(vec4u(), vec4u(0x100, 0x200, 0x400, 0x800), squares[2] <= bounds)
        | select(vec4u(), vec4u(0x1000, 0x2000, 0x4000, 0x8000), squares[3] <= bounds);
    return bits.x | bits.y | bits.z | bits.w;
}

// The nearer of `best` and the block at `slot`. A tie goes to the earlier slot.
fn nearer(best: Best, squares: mat4x4f, slot: u32) -> Best {
    let four = min(min(squares[0], squares[1]), min(squares[2], squares[3]));
    let least = min(min(four.x, four.y), min(four.z, four.w));
    if least < best.square {
        return Best(slot + firstTrailingBit(at_most(squares, least)), least);
    }
    return best;
}

// Until the last span, `Best.node` is a slot.
fn resume(cell: u32) -> Best {
    if span.x == 0 || cell >= job.cells {
        return Best(0, FAR);
    }
    return Best(results[cell], bitcast<f32>(results[job.cells + cell]));
}

fn save(cell: u32, best: Best) {
    if cell < job.cells {
        let done = span.y >= job.nodes;
        results[cell] = select(best.node, node_of(best.node), done);
        results[job.cells + cell] = bitcast<u32>(select(best.square, sqrt(best.square) * job.unit, done));
    }
}

// An invocation takes four cells, so that each load of codes serves 64 sums.
@compute @workgroup_size(64)
fn nearest(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let cell = group.x * 256 + lane + vec4u(0, 64, 128, 192);
    if cell.x >= job.cells {
        return;
    }
    let start = start_of(cell.x);
    var best = array(resume(cell.x), resume(cell.y), resume(cell.z), resume(cell.w));
    for (var slot = span.x; slot < span.y; slot += 16) {
        var sums = array<mat4x4f, 4>();
        for (var marker = 0u; marker < job.markers; marker++) {
            let codes = blocks[slot / 32 * job.markers + marker][slot / 16 % 2];
            sums[0] = add_squares(sums[0], codes, scaled(start, marker));
            sums[1] = add_squares(sums[1], codes, scaled(start + 64, marker));
            sums[2] = add_squares(sums[2], codes, scaled(start + 128, marker));
            sums[3] = add_squares(sums[3], codes, scaled(start + 192, marker));
        }
        best[0] = nearer(best[0], sums[0], slot);
        best[1] = nearer(best[1], sums[1], slot);
        best[2] = nearer(best[2], sums[2], slot);
        best[3] = nearer(best[3], sums[3], slot);
    }
    save(cell.x, best[0]);
    save(cell.y, best[1]);
    save(cell.z, best[2]);
    save(cell.w, best[3]);
}

// Cells in a workgroup, and entries in all their heaps: at least LANES * (k + 2).
override LANES = 64u;
override ENTRIES = 2688u;

// For each lane, the k + 1 nearest so far as (square, slot), in a heap with the farthest at its
// root, and a spare entry of zero. Lanes are interleaved, so they never share a memory bank.
var<workgroup> heaps: array<vec2f, ENTRIES>;

// Puts `entry` in place of the root, and returns the new root's square.
fn replace_root(lane: u32, entry: vec2f) -> f32 {
    var at = 0u;
    for (var child = 1u; child <= job.k; child = 2 * at + 1) {
        let left = heaps[child * LANES + lane];
        let right = heaps[(child + 1) * LANES + lane];
        let farther = select(left, right, right.x > left.x);
        if farther.x <= entry.x {
            break;
        }
        heaps[at * LANES + lane] = farther;
        at = child + u32(right.x > left.x);
    }
    heaps[at * LANES + lane] = entry;
    return heaps[lane].x;
}

// One of a block's squares. Indexing by a variable would move the block out of registers.
fn pick(squares: mat4x4f, index: u32) -> f32 {
    let odd = (index & 4) != 0;
    let four = select(select(squares[0], squares[1], odd), select(squares[2], squares[3], odd), (index & 8) != 0);
    let two = select(four.xy, four.zw, (index & 2) != 0);
    return select(two.x, two.y, (index & 1) != 0);
}

// Leaves the k nearest in entries 1 to k of `found`, in no order, and the next one in entry 0.
@compute @workgroup_size(LANES)
fn neighbours(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let cell = id.x;
    if cell >= job.cells {
        return;
    }
    for (var entry = 0u; entry <= job.k; entry++) {
        var held = vec2f(FAR, 0);
        if span.x > 0 {
            held = found[entry * job.cells + cell];
        }
        heaps[entry * LANES + lane] = held;
    }
    heaps[(job.k + 1) * LANES + lane] = vec2f();

    let start = start_of(cell);
    var best = resume(cell);
    var bound = heaps[lane].x;
    for (var slot = span.x; slot < span.y; slot += 32) {
        var low = mat4x4f();
        var high = mat4x4f();
        for (var marker = 0u; marker < job.markers; marker++) {
            let x = scaled(start, marker);
            let codes = blocks[slot / 32 * job.markers + marker];
            low = add_squares(low, codes[0], x);
            high = add_squares(high, codes[1], x);
        }
        best = nearer(nearer(best, low, slot), high, slot + 16);
        // Each lane walks its own candidates, so lanes wait for the longest list, not for all 32.
        let real = 0xffffffffu >> (32 - min(job.nodes - slot, 32));
        var open = (at_most(low, bound) | (at_most(high, bound) << 16)) & real;
        for (; open != 0; open &= open - 1) {
            let index = firstTrailingBit(open);
            let square = select(pick(low, index), pick(high, index), index >= 16);
            if square < bound {
                bound = replace_root(lane, vec2f(square, f32(slot + index)));
            }
        }
    }

    save(cell, best);
    for (var entry = 0u; entry <= job.k; entry++) {
        found[entry * job.cells + cell] = heaps[entry * LANES + lane];
    }
}
