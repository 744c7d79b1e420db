// @ts-check
// The drawing. The canvas is only as tall as its window, and shows the rows that are scrolled to.

/** @typedef {{call: Call, x: number, width: number}} Box */

const rowHeight = 22;
const narrowestBox = 0.5;
const darkScheme = matchMedia("(prefers-color-scheme: dark)");

// Red is kept for cut stacks, and violet for the kernel.
const binaryHues = [62, 235, 155, 110, 200, 345, 265];
const kernelHue = 305;

class Graph {
  /** @type {Box[][]} */
  rows = [];
  /** @type {Call} */
  zoomed = { fn: noFunction, depth: 0, weight: 0, guessed: 0, paths: [] };
  selected = this.zoomed;
  /** @type {Call | undefined} */
  hovered;
  /** @type {boolean[] | undefined} By function, during a search. */
  matches;
  rootLabel = "";

  /**
   * @param {HTMLElement} scroller
   * @param {Profile} profile
   * @param {number[]} hues By binary.
   * @param {(call: Call) => void} describe Is told of the call that is pointed at, or else selected.
   */
  constructor(scroller, profile, hues, describe) {
    this.scroller = scroller;
    this.profile = profile;
    this.hues = hues;
    this.describe = describe;
    this.canvas = /** @type {HTMLCanvasElement} */ (scroller.querySelector("canvas"));
    this.sheet = /** @type {HTMLElement} */ (this.canvas.parentElement);
    const deepest = profile.stacks.reduce((most, { frames }) => Math.max(most, frames.length), 0);
    scroller.style.maxHeight = `${(deepest + 1) * rowHeight}px`;
    this.canvas.addEventListener("mousemove", (event) => this.hover(this.callAt(event)));
    this.canvas.addEventListener("mouseleave", () => this.hover(undefined));
    this.canvas.addEventListener("click", (event) => {
      const call = this.callAt(event);
      if (call) this.zoom(call);
    });
    scroller.addEventListener("keydown", (event) => this.press(event));
    for (const type of ["scroll", "focus", "blur"]) scroller.addEventListener(type, () => this.draw());
  }

  /** @param {Call} call */
  zoom(call) {
    this.zoomed = call;
    this.layOut();
    // A few callers stay in view, to zoom out by.
    const top = Math.max(call.depth - 3, 0) * rowHeight;
    if (top < this.scroller.scrollTop || top > this.scroller.scrollTop + this.scroller.clientHeight / 2) this.scroller.scrollTop = top;
    this.select(call);
  }

  layOut() {
    const width = this.sheet.clientWidth;
    const scale = width / this.zoomed.weight;
    this.rows = [];
    for (let /** @type {Call | undefined} */ call = this.zoomed; call; call = call.parent) this.rows.push([{ call, x: 0, width }]);
    this.rows.reverse();
    for (let above = this.rows[this.zoomed.depth]; ; ) {
      const row = [];
      for (let { call: parent, x } of above) {
        for (const call of childrenOf(this.profile, parent)) {
          if (call.weight * scale < narrowestBox) break;
          row.push({ call, x, width: call.weight * scale });
          x += call.weight * scale;
        }
      }
      if (row.length === 0) break;
      this.rows.push(row);
      above = row;
    }
    this.sheet.style.height = `${this.rows.length * rowHeight}px`;
  }

  /** @param {Call} call */
  select(call) {
    this.selected = call;
    this.hovered = undefined;
    const top = call.depth * rowHeight;
    this.scroller.scrollTop = Math.min(top, Math.max(this.scroller.scrollTop, top + rowHeight - this.scroller.clientHeight));
    this.describe(call);
    this.draw();
  }

  /** @param {Call | undefined} call */
  hover(call) {
    if (call === this.hovered) return;
    this.hovered = call;
    this.canvas.style.cursor = call ? "pointer" : "";
    this.describe(call ?? this.selected);
    this.draw();
  }

  /** @param {MouseEvent} event */
  callAt({ clientX, clientY }) {
    const { left, top } = this.sheet.getBoundingClientRect();
    const row = this.rows[Math.floor((clientY - top) / rowHeight)];
    return row?.find(({ x, width }) => clientX - left >= x && clientX - left < x + width)?.call;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { selected, rows } = this;
    const row = rows[selected.depth] ?? [];
    const column = row.findIndex((box) => box.call === selected);
    /** @type {Record<string, Call | undefined>} */
    const moves = {
      ArrowLeft: row[column - 1]?.call,
      ArrowRight: row[column + 1]?.call,
      ArrowUp: selected.parent,
      ArrowDown: rows[selected.depth + 1]?.find((box) => box.call.parent === selected)?.call,
      Home: rows[0][0].call,
      End: rows[rows.length - 1][0].call,
    };
    if (event.key in moves) this.select(moves[event.key] ?? selected);
    else if (event.key === "Enter") this.zoom(selected);
    else if (event.key === "Escape" && this.zoomed.parent) this.zoom(rows[0][0].call);
    else return;
    event.preventDefault();
  }

  draw() {
    const { canvas, scroller } = this;
    const [width, height] = [this.sheet.clientWidth, Math.min(scroller.clientHeight, this.rows.length * rowHeight)];
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    canvas.style.height = `${height}px`;
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(0, -scroller.scrollTop);
    pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    const letterWidth = pen.measureText("m").width;
    const hatching = hatchingFor(pen);
    const first = Math.max(Math.floor(scroller.scrollTop / rowHeight), 0);
    for (const row of this.rows.slice(first, first + Math.ceil(height / rowHeight) + 1)) {
      for (const box of row) this.drawBox(pen, box, letterWidth, hatching);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Box} box
   * @param {number} letterWidth
   * @param {CanvasPattern} hatching
   */
  drawBox(pen, { call, x, width }, letterWidth, hatching) {
    const [y, height] = [call.depth * rowHeight, rowHeight - 1];
    const inner = width > 3 ? width - 1 : width;
    const name = this.profile.functions[call.fn]?.name ?? this.rootLabel;
    const { fill, ink } = this.coloursOf(call);
    pen.fillStyle = fill;
    pen.beginPath();
    pen.roundRect(x, y, inner, height, width > 8 ? 3 : 0);
    pen.fill();
    if (call.guessed > 0) {
      pen.fillStyle = hatching;
      pen.fillRect(x, y, (inner * call.guessed) / call.weight, height);
    }
    if (call === this.hovered || (call === this.selected && this.scroller.matches(":focus-visible"))) {
      pen.strokeStyle = darkScheme.matches ? "#fff" : "#151a26";
      pen.lineWidth = 2;
      pen.strokeRect(x + 1, y + 1, Math.max(inner - 2, 0), height - 2);
    }
    const letters = Math.floor((inner - 8) / letterWidth);
    if (letters < 3) return;
    pen.fillStyle = ink;
    pen.fillText(shorten(name, letters), x + 4, y + height / 2 + 1, inner - 8);
  }

  /**
   * The hue is the binary's, and varies a little by source file. The lightness varies so that neighbours stand apart.
   * @param {Call} call
   */
  coloursOf({ fn, depth, paths }) {
    const isDark = darkScheme.matches;
    const plainInk = isDark ? "#e4e8f0" : "#151a26";
    if (fn === noFunction || (this.matches && !this.matches[fn])) return { fill: isDark ? "#2f3646" : "#e4e7ee", ink: plainInk };
    const { name, binary } = this.profile.functions[fn];
    if (name === truncatedName) return { fill: "#c62833", ink: "#fff" };
    const hue = this.hues[binary] + 36 * scatter(this.profile.frames[paths[0].frames[depth - 1]].file);
    const colour = `${(isDark ? 0.75 : 0.85) + 0.05 * scatter(fn)} ${this.matches ? 0.15 : 0.1} ${hue}`;
    return depth < this.zoomed.depth ? { fill: `oklch(${colour} / 0.35)`, ink: plainInk } : { fill: `oklch(${colour})`, ink: "#151a26" };
  }
}

/**
 * Spreads whole numbers between -0.5 and 0.5, with neighbours far apart.
 * @param {number} n
 */
const scatter = (n) => ((n * 0.618 + 0.5) % 1) - 0.5;

/**
 * Drops a name's parameters, and then its packages and classes, until it fits. Its last word says most.
 * @param {string} name
 * @param {number} letters
 */
function shorten(name, letters) {
  if (name.length <= letters) return name;
  let short = name;
  if (!name.startsWith("[")) {
    for (let before = ""; short !== before; ) {
      before = short;
      short = short.replace(/(?<=[\w>])(<[^<>]*>|\([^()]*\))/g, "");
    }
    // What a compiler appends to a name is not its last word, and neither is the path that a JIT puts after a space.
    const qualifier = /^\S*?(?:::|[./])(?=[A-Za-z_(~])(?!(?:func\d+|abi0|cold|isra|part|constprop|llvm)\b)/;
    while (short.length > letters && qualifier.test(short)) short = short.replace(qualifier, "");
  }
  return short.length > letters ? `${short.slice(0, letters - 1)}…` : short;
}

/** @param {CanvasRenderingContext2D} pen */
function hatchingFor(pen) {
  const size = 7;
  const tile = new OffscreenCanvas(size, size);
  const tilePen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  tilePen.fillStyle = darkScheme.matches ? "#fff8" : "#fffc";
  for (let x = 0; x < size; x++) {
    for (const offset of [0, 1, 2]) tilePen.fillRect(x, (2 * size - x - offset) % size, 1, 1);
  }
  return /** @type {CanvasPattern} */ (pen.createPattern(tile, "repeat"));
}
