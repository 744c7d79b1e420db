// @ts-check
// The server renders every page. This sends it files, and follows links with
// fetch, because a browser would leave the token out of a link's request.

/** @typedef {"binary" | "capture" | "profile"} Kind */
/** @typedef {{scroll?: number, shown?: string}} Visit */

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const transfers = /** @type {HTMLElement} */ (document.getElementById("transfers"));
const signOut = /** @type {HTMLElement} */ (document.getElementById("sign-out"));

/**
 * The captures and profiles of this tab's history. They are in memory only, as stacks hold secrets.
 * @type {Map<string, {file: File, kind: Kind, html: string}>}
 */
const shownFiles = new Map();
let loading = new AbortController();
let sending = Promise.resolve();

/** @returns {Visit} */
const visit = () => history.state ?? {};

/** @returns {Record<string, string>} */
function credentials() {
  const token = sessionStorage.getItem("token");
  return token ? { Authorization: `Bearer ${token}` } : {};
}

/** @param {string} html A page of this server's, in which it has escaped all names. */
function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const content = page.querySelector("main");
  if (!content) throw new Error("the answer is not a page of unwindd's");
  document.title = page.title;
  main.replaceChildren(...content.childNodes);
  signOut.hidden = !sessionStorage.getItem("token");
  (document.getElementById("token") ?? main).focus({ preventScroll: true });
}

/** Shows the page at the current URL, and resolves to false if it could not, or was overtaken. */
async function load() {
  loading.abort();
  const { signal } = (loading = new AbortController());
  document.body.classList.add("loading");
  try {
    const shown = shownFiles.get(visit().shown ?? "");
    if (shown) {
      show(shown.html);
      return true;
    }
    const headers = credentials();
    const response = await fetch(location.href, { headers, signal });
    const html = await response.text();
    if (response.status === 401) sessionStorage.removeItem("token");
    show(html);
    if (response.status === 401 && headers.Authorization) refuseToken("The server does not know this token.");
    return true;
  } catch (error) {
    if (!signal.aborted) report("The page could not be loaded").end("failed", messageOf(error));
    return false;
  } finally {
    if (!signal.aborted) document.body.classList.remove("loading");
  }
}

/**
 * @param {string} url
 * @param {Visit} state
 */
async function go(url, state = {}) {
  history.replaceState({ ...visit(), scroll: scrollY }, "");
  history.pushState(state, "", url);
  if (await load()) scrollTo(0, state.scroll ?? 0);
}

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} message */
function refuseToken(message) {
  document.getElementById("failure")?.replaceChildren(message);
}

/** @param {string} typed */
function signIn(typed) {
  const token = typed.trim().replace(/^Bearer\s+/i, "");
  if (!/^[!-~]+$/.test(token)) return refuseToken("A token is one word of printable ASCII.");
  sessionStorage.setItem("token", token);
  load();
}

/**
 * Adds a line to the list of transfers.
 * @param {string} name
 */
function report(name) {
  const line = transfers.appendChild(document.createElement("li"));
  const [label, status, bar] = [document.createElement("bdi"), document.createElement("span"), document.createElement("progress")];
  label.textContent = name;
  bar.ariaLabel = name;
  line.append(label, status, bar);
  line.scrollIntoView({ block: "nearest" });
  return {
    line,
    status,
    bar,
    /** @type {(outcome: "done" | "failed", message: string) => void} */
    end(outcome, message) {
      bar.remove();
      line.className = outcome;
      status.textContent = message;
    },
  };
}

function clearReports() {
  for (const line of transfers.querySelectorAll(".done, .failed")) line.remove();
}

/**
 * Posts a file and resolves to the answer, or reports why not. Unlike fetch, XMLHttpRequest tells the progress.
 * @param {string} path
 * @param {File} file
 * @param {string} work What the server does once it has the file.
 * @returns {Promise<{answer: string, transfer: ReturnType<typeof report>} | undefined>}
 */
function post(path, file, work) {
  const transfer = report(file.name);
  const request = new XMLHttpRequest();
  request.open("POST", `${path}?${new URLSearchParams({ name: file.name })}`);
  for (const [name, value] of Object.entries(credentials())) request.setRequestHeader(name, value);
  transfer.status.textContent = "sending";
  request.upload.onprogress = ({ loaded, total }) => (transfer.bar.value = loaded / Math.max(total, 1));
  request.upload.onload = () => {
    transfer.bar.removeAttribute("value");
    transfer.status.textContent = work;
  };
  return new Promise((resolve) => {
    request.onloadend = () => {
      if (request.status === 200) return resolve({ answer: request.responseText, transfer });
      transfer.end("failed", refusal(request));
      resolve(undefined);
    };
    request.send(file.slice()); // without the type that the browser guessed from its name
  });
}

/** @param {XMLHttpRequest} request */
function refusal(request) {
  if (request.status === 0) return "the connection to the server failed";
  if (request.status === 401) return "sign in first";
  const isOurs = request.getResponseHeader("Content-Type") === "application/json";
  return isOurs ? String(JSON.parse(request.responseText).message) : `HTTP ${request.status} ${request.statusText}`;
}

/**
 * Asks the server what a file is, by its first bytes, or reports why it cannot.
 * @param {File} file
 * @returns {Promise<Kind | undefined>}
 */
async function kindOf(file) {
  // A compressed file's first block can be megabytes long.
  for (const size of [64 << 10, 1 << 20, 16 << 20]) {
    const head = await file.slice(0, size).arrayBuffer().catch(() => undefined);
    if (!head) {
      report(file.name).end("failed", "cannot be read; for a folder, run: unwindd upload FOLDER");
      return undefined;
    }
    const sent = await post("/ui/kind", new File([head], file.name), "reading");
    sent?.transfer.line.remove();
    if (sent?.answer !== "more") return /** @type {Kind | undefined} */ (sent?.answer);
    if (size >= file.size) break;
  }
  return "binary";
}

/**
 * Uploads the binaries first, so that a capture or a profile dropped with them finds them.
 * @param {File[]} files
 */
async function send(files) {
  const startedAt = location.href;
  /** @type {Set<string>} */
  const stored = new Set();
  /** @type {{file: File, kind: Kind}[]} */
  const toShow = [];
  for (const file of files) {
    const kind = await kindOf(file);
    if (kind === "capture" || kind === "profile") toShow.push({ file, kind });
    const sent = kind === "binary" && (await post("/v1/binaries", file, "decoding"));
    if (!sent) continue;
    const answer = JSON.parse(sent.answer);
    for (const binary of answer.binaries) stored.add(binary.buildId);
    sent.transfer.end("done", "uploaded");
    for (const member of answer.archive?.members ?? []) {
      if (member.error) report(`${file.name}/${member.name ?? ""}`).end("failed", member.error);
    }
  }
  for (const { file, kind } of toShow) await showFile(file, kind);
  if (toShow.length > 0 || stored.size === 0 || location.href !== startedAt) return;
  const shown = shownFiles.get(visit().shown ?? "");
  const [first] = stored;
  if (shown) await showFile(shown.file, shown.kind, visit().shown);
  else if (location.pathname.endsWith(first)) await load();
  else if (stored.size === 1) await go(`/ui/binaries/${first}`);
  else await go("/");
}

/**
 * @param {File} file
 * @param {Kind} kind
 * @param {string} [again] The key of the page to replace.
 */
async function showFile(file, kind, again) {
  const sent = await post(`/ui/${kind}`, file, kind === "capture" ? "unwinding" : "naming");
  if (!sent) return;
  sent.transfer.line.remove();
  const shown = again ?? `${performance.timeOrigin} ${performance.now()}`;
  shownFiles.set(shown, { file, kind, html: sent.answer });
  await (again ? load() : go(`/ui/${kind}`, { shown }));
}

/** @param {FileList | null | undefined} list */
function enqueue(list) {
  const files = [...(list ?? [])];
  clearReports();
  sending = sending.then(() => send(files)).catch((error) => report("Sending failed").end("failed", messageOf(error)));
}

/**
 * @param {EventTarget | null} target
 * @param {string} selector
 */
const closest = (target, selector) => (target instanceof Element ? target.closest(selector) : null);

/** @param {Element} button */
async function copy(button) {
  const command = /** @type {Element} */ (button.previousElementSibling);
  getSelection()?.selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // plain HTTP to another machine has no clipboard
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", async (event) => {
  const button = closest(event.target, "[data-copy]");
  if (button) return copy(button);
  const link = closest(event.target, "a[href]");
  const href = link?.getAttribute("href") ?? "";
  if (href === "#content") {
    event.preventDefault(); // a new entry in the history would lose the file shown
    return main.focus();
  }
  if (!link || !/^(\?|\/$|\/\?|\/ui\/)/.test(href) || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  clearReports();
  if (!link.hasAttribute("data-stay")) return go(href);
  await go(href, { scroll: scrollY });
  document.getElementById(link.id)?.focus();
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  clearReports();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const field = /** @type {HTMLInputElement} */ (form.elements[0]);
  if (form.id === "sign-in") signIn(field.value);
  else go(`${form.action}?${new URLSearchParams({ [field.name]: field.value })}`);
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.type !== "file") return;
  enqueue(target.files);
  target.value = ""; // so that the same file can be chosen again
});

document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});

document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));

document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  enqueue(event.dataTransfer.files);
});

// The picture of the code is one stop for Tab, not hundreds.
document.addEventListener("keydown", (event) => {
  const part = closest(event.target, ".map a");
  const cell = part?.parentElement;
  if (!part || !cell?.parentElement || event.altKey || event.metaKey) return;
  const parts = [...main.querySelectorAll(".map a")];
  const lines = [...main.querySelectorAll(".map .line")];
  const [line, column] = [lines.indexOf(cell.parentElement), [...cell.parentElement.children].indexOf(cell)];
  /** @type {Record<string, Element | null | undefined>} */
  const moves = {
    ArrowLeft: parts[parts.indexOf(part) - 1],
    ArrowRight: parts[parts.indexOf(part) + 1],
    ArrowUp: lines[line - 1]?.children[column]?.firstElementChild,
    ArrowDown: lines[line + 1]?.children[column]?.firstElementChild,
  };
  const next = moves[event.key];
  if (!(next instanceof SVGElement)) return;
  event.preventDefault();
  part.setAttribute("tabindex", "-1");
  next.setAttribute("tabindex", "0");
  next.focus();
});

signOut.addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload(); // which also forgets the files shown
});

addEventListener("popstate", async () => {
  clearReports();
  if (await load()) scrollTo(0, visit().scroll ?? 0);
});

// A reload or a typed URL goes out without the token, and gets the form.
if (document.getElementById("sign-in") && sessionStorage.getItem("token")) {
  main.replaceChildren();
  load();
}
