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
    // Slot s holds node (s * step) % nodes.
    step: u32,
    unit: f32,
    k: u32,
    n: u32,
    a: f32,
    // The decay of the smooth weights, or 0 for the paper's.
    b: f32,
    axes: u32,
    // Whether `table` holds every pair.
    tabled: u32,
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

// (square, node), in order of node.
var<workgroup> sorted: array<vec2f, ENTRIES>;
// (offset from the nearest node, weight), in that order. It holds the unsorted entries at first.
var<workgroup> places: array<vec4f, ENTRIES>;
// By team: the least square, and the n-th.
var<workgroup> least: array<f32, 8>;
var<workgroup> nth: array<f32, 8>;
var<workgroup> shares: array<System, 64>;

// exp(-gap / width), with no overflow.
fn decay(gap: f32, width: f32) -> f32 {
    let near = gap / 64 < width;
    return select(0.0, exp(-select(0.0, gap, near) / width), near);
}

fn weight(square: f32, beyond: f32, team: u32) -> f32 {
    // The floors stand in for a width of zero, at which only the nearest nodes count.
    var value = decay(square, 2 * max(nth[team], 1e-30));
    if job.b > 0 {
        let width = max(nth[team] - least[team], 1e-30) / job.b;
        value = decay(square - least[team], width) - decay(beyond - least[team], width);
    }
    return select(0.0, value, value > 1e-12);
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
        if job.tabled != 0 {
            rate = table[u32(first.y) * job.nodes + u32(second.y)];
        } else {
            rate = slope(u32(first.y), u32(second.y));
        }
        let h = there.xyz - here.xyz;
        let apart = dot(h, h);
        let inverse = 1 / max(apart, EQUAL);
        var power = inverse;
        if job.a != 1 {
            power = exp(min(log(inverse) * job.a, 60));
        }
        let both = here.w * there.w;
        let used = apart > EQUAL && rate > 0 && both > 0;
        let weighted = select(0.0, both * power, used) * h;
        let outer = weighted * inverse;
        let along = select(0.0, inverse * dot(h, here.xyz) + 0.5 + rate * (first.x - second.x), used);
        sum = add(sum, System(outer * h, outer * h.yzx, weighted * along));
    }
    if span.x == 0 {
        sum = add(sum, System(vec3f(PULL * there.w), vec3f(), PULL * there.w * there.xyz));
    }
    return sum;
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

    for (var j = member; j < job.k; j += TEAM) {
        let entry = found[(j + 1) * job.cells + cell];
        places[base + j] = vec4f(entry.x, f32(u32(entry.y) * job.step % job.nodes), 0, 0);
    }
    workgroupBarrier();

    for (var j = member; j < job.k; j += TEAM) {
        let entry = places[base + j].xy;
        // How many have a smaller square, and a smaller node.
        var ranks = vec2u();
        var equal = 0u;
        for (var i = 0u; i < job.k; i++) {
            let other = places[base + i].xy;
            ranks += vec2u(other < entry);
            equal += u32(other.x == entry.x && i < j);
        }
        sorted[base + ranks.y] = entry;
        if ranks.x + equal == 0 {
            least[team] = entry.x;
        }
        if ranks.x + equal + 1 == job.n {
            nth[team] = entry.x;
        }
    }
    workgroupBarrier();

    let origin = positions[results[cell]].xyz;
    let beyond = found[cell].x;
    for (var j = member; j < job.k; j += TEAM) {
        let entry = sorted[base + j];
        places[base + j] = vec4f(positions[u32(entry.y)].xyz - origin, weight(entry.x, beyond, team));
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
    if job.axes == 3 {
        results[4 * job.cells + cell] = position.z;
    }
}
