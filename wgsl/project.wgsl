// The EmbedSOM projection ("Rapid single-cell cytometry data visualization with EmbedSOM"), from
// the neighbours that search.wgsl found. rust/core/src/embed/mod.rs states the objective.
//
// A *team* of invocations shares one cell. It sorts the neighbours by node, and each member takes
// the second node of a pair, so that the team reads a few cache lines of one row of the table.
// A dispatch covers one span of first nodes; the last solves the system.

struct Job {
    cells: u32,
    markers: u32,
    nodes: u32,
    // Slot s holds node (s * jump) % nodes.
    jump: u32,
    unit: f32,
    k: u32,
    n: u32,
    a: f32,
    // The decay of the smooth weights, or 0 for the paper's.
    b: f32,
}

// The normal equations of one cell, for its offset from the nearest node.
struct System {
    // xx, yy, zz
    diagonal: vec3f,
    // xy, yz, zx
    mixed: vec3f,
    goal: vec3f,
}

@group(0) @binding(0) var<uniform> job: Job;
// The first nodes from x up to y, counted among a cell's neighbours.
@group(0) @binding(1) var<uniform> span: vec2u;
// Rows of nodes, of distances and of each axis.
@group(0) @binding(3) var<storage, read_write> results: array<u32>;
// (square, slot) by entry, then cell: entries 1 to k are the nearest, and entry 0 is the next.
@group(0) @binding(6) var<storage> found: array<vec2f>;
// Scaled codes by node, then marker, filled up with zeros.
@group(0) @binding(7) var<storage> codes: array<vec4f>;
@group(0) @binding(8) var<storage> positions: array<vec4f>;
// `slope` for every pair of nodes: `tabulate` fills it, and `project` binds it read-only.
@group(0) @binding(9) var<storage, read_write> new_table: array<f32>;
@group(0) @binding(10) var<storage> table: array<f32>;
// Sums from earlier spans. Unused if there is one span.
@group(0) @binding(11) var<storage, read_write> systems: array<System>;

// Scaled codes or positions this close, squared, count as equal.
const EQUAL = 1e-18;
// The pull toward each neighbour's position, which keeps the system regular.
const PULL = 1e-5;
const FAR = 3e38;

// 1 / (2 |g_i - g_j|^2), or 0 for equal codes.
fn slope(i: u32, j: u32) -> f32 {
    let width = (job.markers + 3) / 4;
    var sums = vec4f();
    for (var part = 0u; part < width; part++) {
        let gap = codes[i * width + part] - codes[j * width + part];
        sums = fma(gap, gap, sums);
    }
    let apart = sums.x + sums.y + sums.z + sums.w;
    return select(0.0, 0.5 / max(apart, EQUAL), apart > EQUAL);
}

@compute @workgroup_size(64)
fn tabulate(@builtin(global_invocation_id) id: vec3u) {
    if id.x < job.nodes {
        new_table[id.y * job.nodes + id.x] = slope(id.y, id.x);
    }
}

// Invocations in a team, and neighbours in a workgroup: at least k * 64 / TEAM.
override TEAM = 8u;
override ENTRIES = 320u;
// These keep branches out of the loop over pairs. `table` holds every pair if TABLED.
override AXES = 2u;
override TABLED = true;
override A_IS_ONE = true;

struct Neighbour {
    square: f32,
    node: u32,
}

// In order of node.
var<workgroup> sorted: array<Neighbour, ENTRIES>;
// (offset from the nearest node, weight), in that order.
// Until they are sorted, it holds four squares and their four nodes by turns.
var<workgroup> places: array<vec4f, ENTRIES>;
// By team: the least square, and the n-th. The bits of squares order as the squares do.
var<workgroup> least: array<atomic<u32>, 8>;
var<workgroup> nth: array<atomic<u32>, 8>;
var<workgroup> shares: array<System, 64>;

// exp(-gap / width), with no overflow.
fn decay(gap: f32, width: f32) -> f32 {
    let near = gap / 64 < width;
    return select(0.0, exp(-select(0.0, gap, near) / width), near);
}

// From a neighbour's square, and the least, the n-th and the (k + 1)-th.
fn weight(square: f32, first: f32, wide: f32, beyond: f32) -> f32 {
    // The floors stand in for a width of zero, at which only the nearest nodes count.
    var value = decay(square, 2 * max(wide, 1e-30));
    if job.b > 0 {
        let width = max(wide - first, 1e-30) / job.b;
        value = decay(square - first, width) - decay(beyond - first, width);
    }
    return select(0.0, value, value > 1e-12);
}

// (square, node) of neighbour j. Those past k rank after all others.
fn unsorted(cell: u32, j: u32) -> vec2f {
    let entry = found[min(j + 1, job.k) * job.cells + cell];
    return select(vec2f(FAR), vec2f(entry.x, f32(u32(entry.y) * job.jump % job.nodes)), j < job.k);
}

fn add(a: System, b: System) -> System {
    return System(a.diagonal + b.diagonal, a.mixed + b.mixed, a.goal + b.goal);
}

// The terms of neighbour j with the span's neighbours before it.
fn pairs(base: u32, j: u32) -> System {
    let second = sorted[base + j];
    let there = places[base + j];
    var sum = System();
    for (var i = span.x; i < min(j, span.y); i++) {
        let first = sorted[base + i];
        let here = places[base + i];
        var rate: f32;
        if TABLED {
            rate = table[first.node * job.nodes + second.node];
        } else {
            rate = slope(first.node, second.node);
        }
        let h = vec3f(there.xy - here.xy, select(0.0, there.z - here.z, AXES == 3));
        let apart = dot(h, h);
        let inverse = 1 / max(apart, EQUAL);
        var power = inverse;
        if !A_IS_ONE {
            power = exp(min(log(inverse) * job.a, 60));
        }
        let weighted = select(0.0, here.w * power, apart > EQUAL && rate > 0) * h;
        let outer = weighted * inverse;
        let along = inverse * dot(h, here.xyz) + 0.5 + rate * (first.square - second.square);
        sum = add(sum, System(outer * h, outer * h.yzx, weighted * along));
    }
    if span.x == 0 {
        sum = add(sum, System(vec3f(PULL), vec3f(), PULL * there.xyz));
    }
    return System(there.w * sum.diagonal, there.w * sum.mixed, there.w * sum.goal);
}

// Elimination, which unlike a determinant neither overflows nor vanishes in float32. A cell with
// no usable weights stays on its node. Compilers may assume finite values, so bits are tested.
fn solve(system: System) -> vec3f {
    let xx = system.diagonal.x;
    if xx <= 0 {
        return vec3f();
    }
    let by_x = system.mixed.xz / xx;
    // Rounding can take a pivot to zero when the neighbours lie on one line.
    let lowest = 1e-7 * system.diagonal;
    let yy = max(system.diagonal.y - by_x.x * system.mixed.x, lowest.y);
    let yz = system.mixed.y - by_x.x * system.mixed.z;
    let zz = max(system.diagonal.z - by_x.y * system.mixed.z - yz / yy * yz, lowest.z);
    let rest = system.goal.yz - by_x * system.goal.x;
    let z = (rest.y - yz / yy * rest.x) / zz;
    let y = (rest.x - yz * z) / yy;
    let offset = vec3f(system.goal.x / xx - dot(by_x, vec2f(y, z)), y, z);
    let exponents = bitcast<vec3u>(offset) & vec3u(0x7f800000);
    return select(offset, vec3f(), any(exponents == vec3u(0x7f800000)));
}

@compute @workgroup_size(64)
fn project(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    // Spare teams repeat the last cell, since every invocation must reach the barriers.
    let cell = min(id.x / TEAM, job.cells - 1);
    let team = lane / TEAM;
    let member = lane % TEAM;
    let base = team * job.k;

    for (var j = 4 * member; j < job.k; j += 4 * TEAM) {
        let four = transpose(mat4x2f(
            unsorted(cell, j),
            unsorted(cell, j + 1),
            unsorted(cell, j + 2),
            unsorted(cell, j + 3),
        ));
        places[base + j / 2] = four[0];
        places[base + j / 2 + 1] = four[1];
    }
    if member == 0 {
        atomicStore(&nth[team], 0u);
    }
    workgroupBarrier();

    for (var j = member; j < job.k; j += TEAM) {
        let entry = unsorted(cell, j);
        var nearer = vec4f();
        var earlier = vec4f();
        for (var at = base; at < base + (job.k + 1) / 2; at += 2) {
            nearer += vec4f(places[at] < entry.xxxx);
            earlier += saturate(entry.y - places[at + 1]);
        }
        sorted[base + u32(dot(earlier, vec4f(1)))] = Neighbour(entry.x, u32(entry.y));
        let rank = u32(dot(nearer, vec4f(1)));
        if rank == 0 {
            atomicStore(&least[team], bitcast<u32>(entry.x));
        }
        if rank < job.n {
            atomicMax(&nth[team], bitcast<u32>(entry.x));
        }
    }
    workgroupBarrier();

    let origin = positions[results[cell]].xyz;
    let first = bitcast<f32>(atomicLoad(&least[team]));
    let wide = bitcast<f32>(atomicLoad(&nth[team]));
    let beyond = found[cell].x;
    for (var j = member; j < job.k; j += TEAM) {
        let entry = sorted[base + j];
        let offset = positions[entry.node].xyz - origin;
        places[base + j] = vec4f(offset, weight(entry.square, first, wide, beyond));
    }
    workgroupBarrier();

    var system = System();
    for (var j = member; j < job.k; j += TEAM) {
        system = add(system, pairs(base, j));
    }
    shares[lane] = system;
    workgroupBarrier();

    if member != 0 || id.x / TEAM >= job.cells {
        return;
    }
    for (var other = 1u; other < TEAM; other++) {
        system = add(system, shares[lane + other]);
    }
    if span.x > 0 {
        system = add(system, systems[cell]);
    }
    if span.y < job.k {
        systems[cell] = system;
        return;
    }
    let position = bitcast<vec3u>(origin + solve(system));
    results[2 * job.cells + cell] = position.x;
    results[3 * job.cells + cell] = position.y;
    if AXES == 3 {
        results[4 * job.cells + cell] = position.z;
    }
}

// Placing cells among landmarks. rust/core/src/embed/blend.rs gives the formula.

// By tile, then marker, then cell.
@group(0) @binding(2) var<storage> cells: array<f32>;
// By marker: its way in the plane, and the factor that scales it.
@group(0) @binding(14) var<storage> plane: array<vec4f>;

const TILE = 1024u;
const MOVES = 3u;
override CLIP = 0.0;
override REACH = 1.0;

// The least and the n-th of a cell's squares. The n-th is found by bisecting its bits.
fn cutoffs(cell: u32) -> vec2f {
    var least = found[cell].x;
    var nth = 0u;
    for (var bit = 1u << 30; bit != 0; bit >>= 1) {
        var below = 0u;
        for (var j = 0u; j < job.k; j++) {
            let square = found[(j + 1) * job.cells + cell].x;
            least = min(least, square);
            below += u32(bitcast<u32>(square) < (nth | bit));
        }
        nth |= select(0u, bit, below < job.n);
    }
    return vec2f(least, bitcast<f32>(nth));
}

// One invocation places one cell. Here `codes` has one value a node: its code as seen in the plane.
@compute @workgroup_size(64)
fn blend(@builtin(global_invocation_id) id: vec3u) {
    let cell = id.x;
    if cell >= job.cells {
        return;
    }
    var shadow = vec3f();
    for (var marker = 0u; marker < job.markers; marker++) {
        let value = cells[(cell / TILE * job.markers + marker) * TILE + cell % TILE];
        shadow += clamp(value * plane[marker].w, -CLIP, CLIP) * plane[marker].xyz;
    }

    let ends = cutoffs(cell);
    var rest = vec4f();
    var total = 0.0;
    for (var j = 0u; j < job.k; j++) {
        let entry = unsorted(cell, j);
        let p = weight(entry.x, ends.x, ends.y, found[cell].x);
        rest += p * vec4f(shadow - codes[u32(entry.y)].xyz, entry.x);
        total += p;
    }

    let origin = positions[results[cell]].xyz;
    var place = vec3f();
    if total > 0 {
        for (var turn = 0u; turn <= MOVES; turn++) {
            var sums = vec4f();
            for (var j = 0u; j < job.k; j++) {
                let entry = unsorted(cell, j);
                let p = weight(entry.x, ends.x, ends.y, found[cell].x);
                let offset = positions[u32(entry.y)].xyz - origin;
                let gap = (offset - place) / REACH;
                let trust = exp(max(-2 * job.a * log(1 + dot(gap, gap)), -50));
                sums += p * select(trust, p, turn == 0) * vec4f(offset, 1);
            }
            place = sums.xyz / sums.w;
        }
        place += rest.xyz / total / sqrt(max(rest.w / total, 1e-30));
    }
    for (var axis = 0u; axis < AXES; axis++) {
        results[(2 + axis) * job.cells + cell] = bitcast<u32>(origin[axis] + place[axis]);
    }
}
