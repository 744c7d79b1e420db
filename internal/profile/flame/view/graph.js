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
    const ink = darkScheme.matches ? "#f4f6fa" : "#151a26";
    const isCut = name === truncatedName;
    pen.fillStyle = isCut ? "#c62833" : this.fillOf(call);
    pen.beginPath();
    pen.roundRect(x, y, inner, height, width > 8 ? 3 : 0);
    pen.fill();
    if (call.guessed > 0) {
      pen.fillStyle = hatching;
      pen.fillRect(x, y, (inner * call.guessed) / call.weight, height);
    }
    if (call === this.hovered || (call === this.selected && this.scroller.matches(":focus-visible"))) {
      pen.strokeStyle = ink;
      pen.lineWidth = 2;
      pen.strokeRect(x + 1, y + 1, Math.max(inner - 2, 0), height - 2);
    }
    const letters = Math.floor((inner - 8) / letterWidth);
    if (letters < 3) return;
    pen.fillStyle = isCut ? "#fff" : ink;
    pen.fillText(name.length > letters ? `${name.slice(0, letters - 1)}…` : name, x + 4, y + height / 2 + 1, inner - 8);
  }

  /**
   * The hue is the binary's, and varies a little by function so that neighbours stand apart.
   * @param {Call} call
   */
  fillOf({ fn, depth }) {
    const isDark = darkScheme.matches;
    if (fn === noFunction || (this.matches && !this.matches[fn])) return isDark ? "#2b3140" : "#e4e7ee";
    const variation = ((fn * 0.618) % 1) - 0.5;
    const hue = this.hues[this.profile.functions[fn].binary] + 26 * variation;
    const lightness = (isDark ? 0.47 : 0.84) + 0.06 * variation;
    return `oklch(${lightness} ${this.matches ? 0.15 : 0.1} ${hue} / ${depth < this.zoomed.depth ? 0.45 : 1})`;
  }
}

/** @param {CanvasRenderingContext2D} pen */
function hatchingFor(pen) {
  const size = 7;
  const tile = new OffscreenCanvas(size, size);
  const tilePen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  tilePen.fillStyle = darkScheme.matches ? "#0008" : "#fffc";
  for (let x = 0; x < size; x++) {
    for (const offset of [0, 1, 2]) tilePen.fillRect(x, (2 * size - x - offset) % size, 1, 1);
  }
  return /** @type {CanvasPattern} */ (pen.createPattern(tile, "repeat"));
}
