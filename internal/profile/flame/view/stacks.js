// @ts-check
// The profile, and the sums over it. The scripts of this folder are joined into one module.

/** @typedef {{name: string, binary: number}} Func */
/** @typedef {{fn: number, file: number, line?: number, isInlined?: boolean, isGuessed?: boolean}} Frame */
/** @typedef {{shared: number, frames: number[], thread: number, values: number[]}} Stack */
/**
 * As data.go writes it, but with each stack whole, and with the function of each frame in a list that is quick to read.
 * @typedef {{events: {name: string, unit: string}[], defaultEvent: number, threads: {name: string, process: string}[],
 *   binaries: string[], files: string[], functions: Func[], frames: Frame[], stacks: Stack[], functionOf: Int32Array}} Profile
 */
/** @typedef {{frames: number[], weight: number}} Path A stack as it is drawn, from the top down. */
/**
 * The paths that begin with the same functions. The root has depth 0, and no function.
 * @typedef {{fn: number, depth: number, weight: number, guessed: number, paths: Path[], parent?: Call, children?: Call[]}} Call
 */

const noFunction = -1;
const truncatedName = "[truncated]";

/**
 * @param {string} packed
 * @returns {Promise<Profile>}
 */
async function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const profile = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  for (const key of Object.keys(profile)) profile[key] ??= []; // Go writes an empty list as null.
  /** @type {number[]} */
  let previous = [];
  for (const stack of profile.stacks) {
    stack.frames = previous.slice(0, stack.shared).concat(stack.frames);
    previous = stack.frames;
  }
  profile.functionOf = Int32Array.from(profile.frames, (/** @type {Frame} */ frame) => frame.fn);
  return profile;
}

/** @param {{weight: number}[]} list */
const weightOf = (list) => list.reduce((sum, item) => sum + item.weight, 0);

/**
 * Sums up each function and each frame. A recursive function counts once for a stack.
 * @param {Profile} profile
 * @param {Path[]} paths Outermost first.
 */
function sumFunctions({ functions, functionOf }, paths) {
  const sums = functions.map((_, fn) => ({ fn, self: 0, total: 0, hottestFrame: -1 }));
  const lastPath = new Int32Array(functions.length).fill(-1);
  const frameWeights = new Float64Array(functionOf.length);
  paths.forEach(({ frames, weight }, path) => {
    for (let i = frames.length - 1; i >= 0; i--) {
      const fn = functionOf[frames[i]];
      if (lastPath[fn] === path) continue;
      lastPath[fn] = path;
      sums[fn].total += weight;
      frameWeights[frames[i]] += weight;
      if (i === frames.length - 1) sums[fn].self += weight;
    }
  });
  frameWeights.forEach((weight, frame) => {
    const sum = sums[functionOf[frame]];
    if (weight > (frameWeights[sum.hottestFrame] ?? 0)) sum.hottestFrame = frame;
  });
  return sums.filter((sum) => sum.total > 0);
}

/**
 * @param {Profile} profile
 * @param {Path[]} paths Outermost first.
 * @param {boolean} isInverted
 * @param {number} merged Unless it is noFunction, each path starts at this function, or is left out.
 * @returns {Call}
 */
function rootOf({ functionOf }, paths, isInverted, merged) {
  if (isInverted) paths = paths.map(({ frames, weight }) => ({ frames: frames.slice().reverse(), weight }));
  if (merged !== noFunction) {
    paths = paths.flatMap(({ frames, weight }) => {
      const start = frames.findIndex((frame) => functionOf[frame] === merged);
      return start < 0 ? [] : [{ frames: frames.slice(start), weight }];
    });
  }
  return { fn: noFunction, depth: 0, weight: weightOf(paths), guessed: 0, paths };
}

/**
 * Children are made when they are first drawn, because most of a large tree is too narrow ever to be.
 * @param {Profile} profile
 * @param {Call} parent
 * @returns {Call[]} The widest first.
 */
function childrenOf(profile, parent) {
  if (parent.children) return parent.children;
  /** @type {Map<number, Call>} */
  const calls = new Map();
  for (const path of parent.paths) {
    if (path.frames.length <= parent.depth) continue;
    const { fn, isGuessed } = profile.frames[path.frames[parent.depth]];
    let call = calls.get(fn);
    if (!call) {
      call = { fn, depth: parent.depth + 1, weight: 0, guessed: 0, paths: [], parent };
      calls.set(fn, call);
    }
    call.paths.push(path);
    call.weight += path.weight;
    if (isGuessed) call.guessed += path.weight;
  }
  parent.children = [...calls.values()].sort((a, b) => b.weight - a.weight || a.fn - b.fn);
  return parent.children;
}

/**
 * Finds the frame, and so the line, that has most of a call's weight.
 * @param {Call} call Not the root.
 */
function hottestFrameOf(call) {
  /** @type {Map<number, number>} */
  const weights = new Map();
  for (const { frames, weight } of call.paths) {
    const frame = frames[call.depth - 1];
    weights.set(frame, (weights.get(frame) ?? 0) + weight);
  }
  return [...weights].reduce((best, next) => (next[1] > best[1] ? next : best))[0];
}

/**
 * Tells for each function whether its name has the query, in any case. Between slashes, that is a regular expression.
 * @param {Profile} profile
 * @param {string} query
 */
function findFunctions({ functions }, query) {
  const pattern = /^\/(.+)\/$/.exec(query)?.[1] ?? query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const expression = new RegExp(pattern, "i");
  return functions.map(({ name }) => expression.test(name));
}

/**
 * @param {number} value
 * @param {string} unit As pprof names it.
 */
function formatValue(value, unit) {
  /** @type {[number, string][]} */
  const times = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
  /** @type {[number, string][]} */
  const sizes = [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]];
  const nanoseconds = new Map([["nanoseconds", 1], ["microseconds", 1e3], ["milliseconds", 1e6], ["seconds", 1e9]]).get(unit);
  if (!nanoseconds && unit !== "bytes") return value.toLocaleString("en") + (unit === "count" || !unit ? "" : ` ${unit}`);
  const amount = value * (nanoseconds ?? 1);
  const scale = (nanoseconds ? times : sizes).find(([size]) => amount >= size);
  if (!scale) return "0";
  const scaled = amount / scale[0];
  return `${scaled >= 100 ? Math.round(scaled) : Number(scaled.toPrecision(3))} ${scale[1]}`;
}

/**
 * It never rounds to all or to nothing.
 * @param {number} share
 */
function formatShare(share) {
  if (!(share > 0)) return "0%";
  if (share >= 1) return "100%";
  return share < 0.001 ? "<0.1%" : `${Math.min(100 * share, 99.9).toFixed(1)}%`;
}
