// @ts-check
// The server renders every page. This sends it files, and follows links with
// fetch, because a browser would leave the token out of a link's request.

/** @typedef {"binary" | "capture" | "profile" | "report"} Kind */
/** @typedef {{buildId: string, name: string}} Binary */
/** @typedef {{file: File, kind: Kind, buildId?: string}} Shown */
/** @typedef {{scroll?: number, shown?: string}} Visit */

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const transfers = /** @type {HTMLElement} */ (document.getElementById("transfers"));
const signOut = /** @type {HTMLElement} */ (document.getElementById("sign-out"));

/**
 * The captures, profiles and reports of this tab's history. They are in memory only, as stacks hold secrets.
 * @type {Map<string, Shown & {html: string, madeAt: number}>}
 */
const shownFiles = new Map();
/** Counts what may change their pages: uploads, in this tab or another, and new tokens. */
let changes = 0;
const otherTabs = new BroadcastChannel("uploads");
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
    const key = visit().shown ?? "";
    const shown = shownFiles.get(key);
    if (shown) {
      if (shown.madeAt !== changes) await make(key, shown); // If that fails, the old page is better than none.
      if (signal.aborted) return false;
      show(shownFiles.get(key)?.html ?? shown.html);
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
  changes++;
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

/** @param {File} file */
const labelOf = (file) => file.name || "Pasted text";

/**
 * Posts a file and resolves to the answer, or reports why not. Unlike fetch, XMLHttpRequest tells the progress.
 * @param {string} path
 * @param {File} file
 * @param {string} work What the server does once it has the file.
 * @param {string[][]} [parameters]
 * @returns {Promise<{answer: string, transfer: ReturnType<typeof report>} | undefined>}
 */
function post(path, file, work, parameters = []) {
  const transfer = report(labelOf(file));
  const request = new XMLHttpRequest();
  request.open("POST", `${path}?${new URLSearchParams([["name", file.name], ...parameters])}`);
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
  if (!isOurs) return `HTTP ${request.status} ${request.statusText}`;
  const message = String(JSON.parse(request.responseText).message);
  const scope = request.status === 403 && /needs a token with the scope (\w+)$/.exec(message)?.[1];
  if (!scope) return message;
  return `this token may not ${scope === "upload" ? "add binaries" : "have files read"}: it lacks the scope ${scope}. Sign out, and sign in with another`;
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
 * Uploads the binaries first, so that a capture, a profile or a report dropped with them finds them.
 * @param {File[]} files
 */
async function send(files) {
  const startedAt = location.href;
  /** @type {Map<string, Binary>} */
  const stored = new Map();
  /** @type {Shown[]} */
  const toShow = [];
  for (const file of files) {
    const kind = await kindOf(file);
    if (kind === "binary") for (const binary of await upload(file)) stored.set(binary.buildId, binary);
    else if (kind) toShow.push({ file, kind });
  }
  const added = [...stored.values()];
  let hasShown = false;
  for (const shown of toShow) hasShown = (await showNew(shown, added)) || hasShown;
  if (hasShown || stored.size === 0) return;
  const key = visit().shown ?? "";
  const shown = shownFiles.get(key);
  if (shown) await showAgain(key, shown, added);
  else if (stored.has(location.pathname.split("/").pop() ?? "")) await load();
  else if (location.href === startedAt) await go(stored.size === 1 ? `/ui/binaries/${added[0].buildId}` : "/");
}

/**
 * @param {File} file
 * @returns {Promise<Binary[]>}
 */
async function upload(file) {
  const sent = await post("/v1/binaries", file, "decoding");
  if (!sent) return [];
  changes++;
  otherTabs.postMessage(null);
  const answer = JSON.parse(sent.answer);
  sent.transfer.end("done", "uploaded");
  for (const member of answer.archive?.members ?? []) {
    if (member.error) report(`${file.name}/${member.name ?? ""}`).end("failed", member.error);
  }
  return answer.binaries ?? [];
}

/**
 * Has the server make a file's page, keeps that under a key, and resolves to false if it could not.
 * @param {string} key
 * @param {Shown} shown
 * @param {Binary[]} added Those just uploaded for it. The page says why any of them does not help.
 */
async function make(key, { file, kind, buildId }, added = []) {
  // A package can hold more IDs than a URL, so those that the page speaks of go first.
  const onPage = main.textContent ?? "";
  const rank = (/** @type {Binary} */ b) => Number(onPage.includes(b.buildId) || onPage.includes(b.name?.split("/").pop() || b.buildId));
  const parameters = added.toSorted((a, b) => rank(b) - rank(a)).slice(0, 50).map((b) => ["added", b.buildId]);
  const forNames = new Set([...main.querySelectorAll("[data-for-names]")].map((row) => row.getAttribute("data-for-names")));
  parameters.push(...parameters.filter(([, id]) => forNames.has(id)).map(([, id]) => ["forNames", id]));
  if (buildId) parameters.push(["buildId", buildId]);
  const madeAt = changes;
  const sent = await post(`/ui/${kind}`, file, kind === "capture" ? "unwinding" : "naming", parameters);
  if (!sent) return false;
  sent.transfer.line.remove();
  shownFiles.set(key, { file, kind, buildId, html: sent.answer, madeAt });
  return true;
}

/**
 * @param {Shown} shown
 * @param {Binary[]} added
 */
async function showNew(shown, added) {
  const key = `${performance.timeOrigin} ${performance.now()}`;
  if (!(await make(key, shown, added))) return false;
  await go(`/ui/${shown.kind}`, { shown: key });
  return true;
}

/**
 * @param {string} key
 * @param {Shown} shown
 * @param {Binary[]} [added]
 */
async function showAgain(key, shown, added) {
  if (!(await make(key, shown, added)) || visit().shown !== key) return;
  await load();
  document.getElementById("unhelpful")?.scrollIntoView({ block: "nearest" });
}

/** @param {Iterable<File> | null | undefined} list */
function enqueue(list) {
  const files = [...(list ?? [])];
  clearReports();
  sending = sending.then(() => send(files)).catch((error) => report("Sending failed").end("failed", messageOf(error)));
}

/** @param {string} text */
const enqueueText = (text) => enqueue([new File([text], "")]);

/** Makes the page of a file again if another tab has uploaded since, but only while it is seen. */
function catchUp() {
  const shown = shownFiles.get(visit().shown ?? "");
  if (shown && shown.madeAt !== changes && !document.hidden) load();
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
  await go(href, link.hasAttribute("data-stay") ? { scroll: scrollY } : {});
  const isByKeyboard = event.detail === 0;
  // At either end of a list, the link that leads back takes the place of the one that is gone.
  const successor = link.id && (document.getElementById(link.id) ?? main.querySelector(".pages a"));
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: !isByKeyboard });
  reveal(document.getElementById(link.getAttribute("data-shows") ?? ""));
});

/**
 * Scrolls to what a narrow screen has put above the link that changes it.
 * @param {Element | null} part
 */
function reveal(part) {
  if (part && getComputedStyle(part).position !== "sticky") part.scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  clearReports();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const field = /** @type {HTMLInputElement} */ (form.elements[0]);
  const key = visit().shown ?? "";
  const shown = shownFiles.get(key);
  if (form.id === "sign-in") signIn(field.value);
  else if (form.id === "paste") enqueueText(field.value);
  else if (form.id === "build" && shown) showAgain(key, { ...shown, buildId: field.value.trim() });
  else go(`${form.action}?${new URLSearchParams({ [field.name]: field.value })}`);
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.type !== "file") return;
  enqueue(target.files);
  target.value = ""; // so that the same file can be chosen again
});

document.addEventListener("paste", (event) => {
  const pasted = event.clipboardData;
  if (!pasted || closest(event.target, "input:not([type=file]), textarea") || document.getElementById("sign-in")) return;
  if (pasted.files.length > 0) enqueue(pasted.files);
  else if (pasted.getData("text/plain").trim()) enqueueText(pasted.getData("text/plain"));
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

otherTabs.addEventListener("message", () => {
  changes++;
  catchUp();
});
document.addEventListener("visibilitychange", catchUp);

addEventListener("popstate", async () => {
  clearReports();
  if (await load()) scrollTo(0, visit().scroll ?? 0);
});

// A reload or a typed URL goes out without the token, and gets the form.
if (document.getElementById("sign-in") && sessionStorage.getItem("token")) {
  main.replaceChildren();
  load();
}
