// @ts-check
// The controls, the texts and the table around the graph. Names go into the page as text only.

const rowsAtOnce = 25;
const binariesInLegend = 5;

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

class View {
  /** @type {Path[]} Those of the chosen thread and event. */
  paths = [];
  /** @type {ReturnType<typeof sumFunctions>} */
  sums = [];
  total = 0;
  negativeStacks = 0;
  isInverted = false;
  merged = noFunction;
  /** @type {"self" | "total"} */
  order = "self";
  rowCount = rowsAtOnce;
  /** @type {Set<number>[]} The threads of each option. */
  threadChoices = [];

  /**
   * @param {HTMLElement} element
   * @param {Profile} profile
   */
  constructor(element, profile) {
    this.element = element;
    this.profile = profile;
    this.search = /** @type {HTMLInputElement} */ (this.part("[name=search]"));
    this.thread = /** @type {HTMLSelectElement} */ (this.part("[name=thread]"));
    this.event = /** @type {HTMLSelectElement} */ (this.part("[name=event]"));
    profile.events.forEach(({ name }) => this.event.add(new Option(name)));
    this.event.selectedIndex = profile.defaultEvent;
    this.listThreads();
    this.graph = new Graph(this.part(".flame-scroller"), profile, this.colourBinaries(), (call) => this.describe(call));
    this.listen();
    this.choosePaths();
  }

  /** @param {string} selector */
  part(selector) {
    return /** @type {HTMLElement} */ (this.element.querySelector(selector));
  }

  listen() {
    this.thread.onchange = () => this.choosePaths();
    this.event.onchange = () => this.choosePaths();
    this.search.oninput = () => this.find();
    this.search.onkeydown = ({ key }) => {
      if (key === "Enter" && this.search.value) this.part("tbody button")?.click();
    };
    this.part("[name=invert]").onclick = () => {
      this.isInverted = !this.isInverted;
      this.part("[name=invert]").setAttribute("aria-pressed", String(this.isInverted));
      this.showGraph(this.merged);
    };
    this.part("[name=reset]").onclick = () => this.showGraph(noFunction);
    this.graph.scroller.addEventListener("keydown", ({ key, defaultPrevented }) => {
      if (key === "Escape" && !defaultPrevented) this.showGraph(noFunction);
    });
    for (const order of /** @type {const} */ (["self", "total"])) {
      this.part(`[name=${order}]`).onclick = () => {
        this.order = order;
        this.showTable();
      };
    }
    this.part("[name=more]").onclick = () => {
      this.rowCount *= 4;
      this.showTable();
    };
  }

  /** Lists the busiest first, and each process before its threads. */
  listThreads() {
    const { threads, stacks, defaultEvent } = this.profile;
    const members = threads.map((thread, number) => ({ ...thread, number, weight: 0 }));
    for (const stack of stacks) members[stack.thread].weight += stack.values[defaultEvent];
    /** @type {Map<string, typeof members>} */
    const processes = new Map();
    for (const member of members.sort((a, b) => b.weight - a.weight)) {
      if (!processes.has(member.process)) processes.set(member.process, []);
      processes.get(member.process)?.push(member);
    }
    /** @type {(label: string, chosen: typeof members) => void} */
    const add = (label, chosen) => {
      this.thread.append(new Option(label));
      this.threadChoices.push(new Set(chosen.map(({ number }) => number)));
    };
    add("All threads", members);
    for (const [process, own] of [...processes].sort((a, b) => weightOf(b[1]) - weightOf(a[1]))) {
      if (own.length > 1 && processes.size > 1) add(`All of ${process || "the rest"}`, own);
      for (const member of own) add((member.name || "unnamed") + (process && ` (${process})`), [member]);
    }
    this.thread.hidden = threads.every(({ name, process }) => !name && !process);
  }

  /** Fills the legend, and returns the hue of each binary. The busiest get the hues that are furthest apart. */
  colourBinaries() {
    const { binaries, functions, functionOf, frames, stacks } = this.profile;
    const ranked = binaries.map((name, number) => ({ name, number, frames: 0 }));
    for (const stack of stacks) {
      for (const frame of stack.frames) ranked[functions[functionOf[frame]].binary].frames++;
    }
    const hues = binaries.map(() => kernelHue);
    const legend = this.part(".flame-legend");
    let next = 0;
    for (const { name, number } of ranked.sort((a, b) => b.frames - a.frames)) {
      const isKernel = name.startsWith("[kernel");
      if (!isKernel) hues[number] = binaryHues[next++ % binaryHues.length];
      if (!name || (!isKernel && next > binariesInLegend)) continue;
      const item = legend.appendChild(make("li", "", isKernel ? "kernel" : name));
      item.style.setProperty("--hue", String(hues[number]));
    }
    if (frames.some((frame) => frame.isGuessed)) legend.append(make("li", "flame-guessed", "guessed"));
    if (functions.some(({ name }) => name === truncatedName)) legend.append(make("li", "flame-cut", "cut short"));
    return hues;
  }

  choosePaths() {
    const [threads, event] = [this.threadChoices[this.thread.selectedIndex], this.event.selectedIndex];
    const all = this.profile.stacks.filter(({ thread }) => threads.has(thread)).map(({ frames, values }) => ({ frames, weight: values[event] }));
    this.paths = all.filter(({ weight }) => weight > 0);
    this.negativeStacks = all.filter(({ weight }) => weight < 0).length;
    this.total = weightOf(this.paths);
    this.sums = sumFunctions(this.profile, this.paths);
    this.showGraph(this.sums.some(({ fn }) => fn === this.merged) ? this.merged : noFunction);
    this.find();
  }

  /** @param {number} merged */
  showGraph(merged) {
    this.merged = merged;
    const root = rootOf(this.profile, this.paths, this.isInverted, merged);
    if (merged === noFunction) this.graph.rootLabel = "all";
    else this.graph.rootLabel = `${this.isInverted ? "callers" : "all calls"} of ${this.profile.functions[merged].name}`;
    this.graph.zoom(merged === noFunction ? root : childrenOf(this.profile, root)[0]);
  }

  /** @param {number} weight */
  value(weight) {
    return formatValue(weight, this.profile.events[this.event.selectedIndex].unit);
  }

  /** @param {number} weight */
  amount(weight) {
    return `${this.value(weight)} (${formatShare(weight / this.total)})`;
  }

  find() {
    const notes = [this.total > 0 ? `${this.value(this.total)} ${this.event.value}` : "No samples"];
    const cut = weightOf(this.paths.filter(({ frames }) => this.profile.functions[this.profile.functionOf[frames[0]]]?.name === truncatedName));
    if (cut > 0) notes.push(`${formatShare(cut / this.total)} cut short`);
    if (this.negativeStacks > 0) notes.push(`negative stacks left out: ${this.negativeStacks}`);
    this.graph.matches = undefined;
    try {
      if (this.search.value) {
        const matches = findFunctions(this.profile, this.search.value);
        const found = weightOf(this.paths.filter(({ frames }) => frames.some((frame) => matches[this.profile.functionOf[frame]])));
        notes.push(found > 0 ? `${formatShare(found / this.total)} match` : "no function matches");
        this.graph.matches = matches;
      }
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      notes.push(error.message);
    }
    this.part(".flame-status").textContent = notes.join(" · ");
    this.rowCount = rowsAtOnce;
    this.graph.draw();
    this.showTable();
  }

  /** @param {number} number Of a frame. */
  placeOf(number) {
    const { fn, file, line } = this.profile.frames[number];
    const path = this.profile.files[file];
    return { source: path && line ? `${path}:${line}` : path, binary: this.profile.binaries[this.profile.functions[fn].binary] };
  }

  /** @param {Call} call */
  describe(call) {
    const name = this.profile.functions[call.fn]?.name ?? this.graph.rootLabel;
    const facts = [this.amount(call.weight)];
    if (name === truncatedName) {
      facts.push("these stacks were cut short, so their outer callers are unknown");
    } else if (call.parent) {
      if (!this.isInverted) facts.push(`self ${this.amount(weightOf(call.paths.filter(({ frames }) => frames.length === call.depth)))}`);
      if (call.guessed > 0) facts.push(call.guessed < call.weight ? `${formatShare(call.guessed / call.weight)} guessed` : "guessed");
      const frame = hottestFrameOf(call);
      if (this.profile.frames[frame].isInlined) facts.push("inlined");
      const { source, binary } = this.placeOf(frame);
      facts.push(binary, source);
    }
    this.part(".flame-name").textContent = name;
    this.part(".flame-facts").textContent = facts.filter(Boolean).join(" · ");
  }

  showTable() {
    const { order, graph } = this;
    const found = this.sums.filter(({ fn }) => graph.matches?.[fn] ?? true).sort((a, b) => b[order] - a[order] || b.total - a.total);
    this.part("tbody").replaceChildren(...found.slice(0, this.rowCount).map((sum) => this.rowOf(sum)));
    this.part("th[aria-sort]")?.removeAttribute("aria-sort");
    this.part(`th:has([name=${order}])`).setAttribute("aria-sort", "descending");
    const more = this.part("[name=more]");
    more.hidden = found.length <= this.rowCount;
    more.textContent = `Show more of the ${found.length.toLocaleString("en")} functions`;
  }

  /** @param {ReturnType<typeof sumFunctions>[number]} sum */
  rowOf({ fn, self, total, hottestFrame }) {
    const numbers = [self, total].map((weight) => {
      if (weight === 0) return make("td", "");
      const cell = make("td", "", make("span", "flame-wide", this.value(weight)), make("span", "", formatShare(weight / this.total)));
      cell.style.setProperty("--share", `${(100 * weight) / this.total}%`);
      return cell;
    });
    const { name } = this.profile.functions[fn];
    const button = make("button", name === truncatedName ? "flame-cut" : "", name);
    button.title = name;
    button.onclick = () => {
      this.showGraph(fn);
      this.graph.scroller.focus({ preventScroll: true });
      this.part(".flame-card").scrollIntoView({ block: "nearest" });
    };
    const { source, binary } = this.placeOf(hottestFrame);
    const where = make("td", "flame-wide", [source.replace(/.*[/\\]/, ""), binary].filter(Boolean).join(" · "));
    where.title = source;
    return make("tr", "", ...numbers, make("td", "", button), where);
  }
}

customElements.define("flame-graph", class extends HTMLElement {
  removed = new AbortController();

  async connectedCallback() {
    const wait = /** @type {HTMLElement} */ (this.querySelector(".flame-wait"));
    try {
      const profile = await unpack(this.dataset.profile ?? "");
      if (!this.isConnected) return;
      this.removeAttribute("aria-busy");
      const { graph } = new View(this, profile);
      wait.remove();
      darkScheme.addEventListener("change", () => graph.draw(), { signal: this.removed.signal });
      addEventListener("resize", () => graph.zoom(graph.zoomed), { signal: this.removed.signal });
      graph.zoom(graph.zoomed); // The table may have given the page a scroll bar.
    } catch (error) {
      wait.textContent = `The profile could not be opened: ${error}`;
    }
  }

  disconnectedCallback() {
    this.removed.abort();
  }
});
