// Keeps a page current, and acts without leaving it. Everything works without this script.
"use strict";

const EVERY = 2000;
// How long a hand needs to notice that what it aimed at has changed.
const REACTION = 600;
// How many of its cards the queue keeps, answered or not.
const MAX_KEPT = 50;
// The reader or this script sets these, so a refresh leaves them alone.
const OURS = ["open", "tabindex", "data-settling"];
const COUNT = /^\(\d+\+?\) /;
const main = document.querySelector("main");
const status = document.getElementById("status");
const notice = document.getElementById("notice");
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
    if (OURS.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const rest = [...old.childNodes];
  for (const child of next.childNodes) {
    // Skipping ahead for the sake of mere text would drop the elements in between.
    const fits = (each, n) => key(each) === key(child) && (n === 0 || child.attributes);
    const at = rest.findIndex(fits);
    if (at < 0) {
      old.insertBefore(child.cloneNode(true), rest[0] ?? null);
    } else {
      rest.splice(0, at).forEach((gone) => gone.remove());
      patch(rest.shift(), child);
    }
  }
  rest.forEach((gone) => gone.remove());
}

function placeOf(element) {
  const { x, y } = element.getBoundingClientRect();
  return `${Math.round(x)} ${Math.round(y)}`;
}

function isUnderPointer(element) {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const { x, y } = pointer ?? {};
  return left <= x && x <= right && top <= y && y <= bottom;
}

const timers = new WeakMap();

// A button that is new or has moved takes no tap, nor the second half of a double click. One that
// came under a resting pointer unasked takes none until the pointer has moved.
function settle(places, wasAsked) {
  for (const button of main.querySelectorAll("button")) {
    if (places.get(button) === placeOf(button)) continue;
    const rested = !wasAsked && isUnderPointer(button) && pointer;
    const arm = () => {
      const rests = rested && pointer && Math.hypot(pointer.x - rested.x, pointer.y - rested.y) < 8;
      if (rests) timers.set(button, setTimeout(arm, 100));
      else delete button.dataset.settling;
    };
    button.dataset.settling = rested ? "under" : "";
    clearTimeout(timers.get(button));
    timers.set(button, setTimeout(arm, REACTION));
  }
}

// What holds a node, and what stands beside that, nearest first. No button is among them.
function surroundings(node) {
  const found = [];
  const holder = (inner) => inner.parentElement.closest("[id]");
  for (let at = holder(node); main.contains(at); at = at === main ? null : holder(at)) {
    found.push(at, at.nextElementSibling, at.previousElementSibling);
  }
  return found.filter((each) => each?.id && !each.matches("a, button, input, select"));
}

// What the reader is looking at, the likeliest first. At the top of a page, news shows instead.
function landmarks() {
  if (scrollY === 0) return [];
  const inView = [...main.querySelectorAll("button, article, li[id], tr[id]")].filter((each) => {
    const { top, bottom } = each.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  const focused = inView.filter((each) => each === document.activeElement);
  return [...inView.filter(isUnderPointer).reverse(), ...focused, ...inView];
}

function show(next, wasAsked) {
  const focused = document.activeElement;
  const refuges = focused !== main && main.contains(focused) ? surroundings(focused) : [];
  const marks = landmarks().map((each) => [each, each.getBoundingClientRect().top]);
  const places = new Map([...main.querySelectorAll("button")].map((it) => [it, placeOf(it)]));
  // A page that grew shorter would scroll, and move everything under the pointer.
  document.body.style.minHeight = `${scrollY + innerHeight}px`;
  patch(main, next);
  const [mark, top] = marks.find(([each]) => each.isConnected) ?? [];
  if (mark) scrollBy(0, mark.getBoundingClientRect().top - top);
  const isLost = !focused?.isConnected || focused.disabled;
  const refuge = isLost && refuges.find((each) => each.isConnected);
  if (refuge) {
    refuge.tabIndex = -1;
    refuge.focus({ preventScroll: true });
  }
  settle(places, wasAsked);
}

async function parsed(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function address() {
  const url = new URL(location.href);
  const cards = [...main.querySelectorAll("#queue > article")].slice(-MAX_KEPT);
  if (cards.length) url.searchParams.set("shown", cards.map((card) => card.id).join());
  return url;
}

let shown = main.innerHTML;
let latest = 0;

// A page that is out of view, or that never changes, gets only its counts.
async function refresh(wasAsked) {
  const turn = ++latest;
  const isWhole = wasAsked || !(document.hidden || main.querySelector("[data-still]"));
  const signal = AbortSignal.timeout(5 * EVERY);
  const response = await fetch(isWhole ? address() : "/console/counts", { signal });
  if (!response.ok) return response.status === 401 ? "Logged out" : "Not updating";
  const page = await parsed(response);
  if (turn !== latest) return "Live";
  document.title = (page.title.match(COUNT)?.[0] ?? "") + document.title.replace(COUNT, "");
  const counts = page.querySelectorAll("#tabs .count");
  document.querySelectorAll("#tabs .count").forEach((count, n) => patch(count, counts[n]));
  const next = page.querySelector("main");
  if (isWhole && next.innerHTML !== shown) {
    show(next, wasAsked);
    shown = next.innerHTML;
  }
  return "Live";
}

function report(state) {
  if (status.textContent !== state) status.textContent = state;
  status.className = state === "Live" ? "good" : "warn";
}

const update = (wasAsked) => refresh(wasAsked).catch(() => "Not connected").then(report);
const sending = new Set();

async function poll() {
  if (!sending.size) await update(false);
  setTimeout(poll, EVERY);
}

const UNSURE = "This may not have been recorded. Look again once the page says Live.";

// Why a form did nothing, or nothing if it worked.
async function send(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  const signal = AbortSignal.timeout(15 * EVERY);
  const response = await fetch(form.action, { method: "POST", body, redirect: "manual", signal });
  if (response.ok || response.type === "opaqueredirect") return "";
  const why = (await parsed(response)).querySelector("main .sentence")?.textContent;
  if (why && response.status < 500) return why;
  return `${why ?? "The runtime did not answer."} ${UNSURE}`;
}

main.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  const home = form.closest("article, .together");
  if (!home || form.method !== "post") return;
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  notice.replaceChildren();
  const why = await send(form, submitter).catch(() => `The runtime can't be reached. ${UNSURE}`);
  if (why) {
    const about = [submitter?.textContent, home.querySelector("h2, h3")?.textContent];
    const parts = [["b", about.filter(Boolean).join(": ")], ["p", why], ["button", "Close"]];
    for (const [tag, text] of parts) notice.appendChild(document.createElement(tag)).append(text);
  }
  await update(true);
  sending.delete(form);
});
notice.addEventListener("click", ({ target }) => {
  if (target.matches("button")) notice.replaceChildren();
});

for (const type of ["pointerover", "pointermove"]) {
  addEventListener(type, ({ clientX: x, clientY: y }) => (pointer = { x, y }));
}
document.documentElement.addEventListener("pointerleave", () => (pointer = null));
document.addEventListener("visibilitychange", () => document.hidden || update(false));

settle(new Map(), true);
report("Live");
setTimeout(poll, EVERY);
