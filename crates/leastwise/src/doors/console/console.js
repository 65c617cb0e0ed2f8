// Keeps a page current. Everything else works without this script.
"use strict";

const EVERY = 2000;
// How long a hand needs to notice that what it aimed at has changed.
const REACTION = 600;
const CONTROLS = "a, button, summary";
const main = document.querySelector("main");
const status = document.getElementById("status");
let pointer = null;

// A link or a form is never reused for another, so a control always means what it meant.
function key(node) {
  const name = (attribute) => node.getAttribute?.(attribute);
  return `${node.nodeName} ${name("id") ?? name("href") ?? name("action") ?? name("value")}`;
}

// Makes `old` look like `next`. What stays is left in place, with its focus and its scroll.
function patch(old, next) {
  if (old.isEqualNode(next)) return;
  if (!old.attributes) return void (old.nodeValue = next.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const rest = [...old.childNodes];
  for (const child of next.childNodes) {
    // Skipping ahead for the sake of mere text would drop the elements in between.
    const at = rest.findIndex((each, n) => key(each) === key(child) && (n === 0 || child.attributes));
    if (at < 0) {
      old.insertBefore(child.cloneNode(true), rest[0] ?? null);
    } else {
      rest.splice(0, at).forEach((gone) => gone.remove());
      patch(rest.shift(), child);
    }
  }
  rest.forEach((gone) => gone.remove());
}

function twin(control, root) {
  const { id } = control.closest("[id]");
  const home = root.id === id ? root : root.querySelector(`#${CSS.escape(id)}`);
  return [...(home?.querySelectorAll(CONTROLS) ?? [])].find((each) => key(each) === key(control));
}

function pointedAt() {
  return pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(CONTROLS);
}

function buttonPlaces() {
  const buttons = [...main.querySelectorAll("button")];
  return new Map(buttons.map((button) => [button, button.getBoundingClientRect().top]));
}

// A button that is new or has moved takes no tap, nor the second half of a double click.
function settle(earlier) {
  for (const [button, place] of buttonPlaces()) {
    if (earlier.get(button) === place) continue;
    button.classList.add("settling");
    setTimeout(() => button.classList.remove("settling"), REACTION);
  }
}

// Shows `next` unless that would take the focus away or change what is under the pointer.
function show(next) {
  const focused = main.contains(document.activeElement) && document.activeElement.closest(CONTROLS);
  if (focused && !twin(focused, next)) return false;
  const before = main.cloneNode(true);
  const aimed = pointedAt();
  const places = buttonPlaces();
  // A page that grew shorter would scroll, and move everything under the pointer.
  const scrolled = scrollY;
  document.body.style.minHeight = `${scrolled + innerHeight}px`;
  patch(main, next);
  const safe = pointedAt() === aimed;
  // Nothing is painted in between.
  if (!safe) {
    patch(main, before);
    scrollTo(scrollX, scrolled);
  }
  if (focused && !focused.isConnected) twin(focused, main)?.focus({ preventScroll: true });
  if (safe) settle(places);
  return safe;
}

let shown = main.innerHTML;

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(5 * EVERY) });
  if (!response.ok) return response.status === 401 ? "Logged out" : "Not updating";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  patch(document.getElementById("tabs"), page.getElementById("tabs"));
  const next = page.querySelector("main");
  if (next.innerHTML === shown) return "Live";
  if (pointer && performance.now() - pointer.time < REACTION) return status.textContent;
  if (!show(next)) return "Update held";
  shown = next.innerHTML;
  return "Live";
}

function report(state) {
  if (status.textContent !== state) status.textContent = state;
  status.className = state === "Live" ? "good" : "warn";
}

async function poll() {
  if (!document.hidden) report(await refresh().catch(() => "Not connected"));
  setTimeout(poll, EVERY);
}

for (const type of ["pointerover", "pointermove"]) {
  addEventListener(type, ({ clientX: x, clientY: y }) => {
    if (x !== pointer?.x || y !== pointer?.y) pointer = { x, y, time: performance.now() };
  });
}
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

settle(new Map());
if (!main.querySelector("[data-still]")) {
  report("Live");
  setTimeout(poll, EVERY);
}
