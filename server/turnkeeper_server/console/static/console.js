// Signs in, fetches the page at the current address, keeps it fresh, and submits its forms.

import { morph } from "./morph.js";
import { tellTimes } from "./times.js";

const PAUSE_MS = 400;
const NOTICE_MS = 6000;
const page = document.getElementById("page");
const outage = document.getElementById("outage");
const notice = document.getElementById("notice");

let shown = { address: null, version: null, signedOut: false };
let latest = 0;
let paused = false;
let pressed = false;
let timer, noticeTimer;
// By form, until it succeeds or is edited: a second press is then the same request, not another.
const requestIds = new WeakMap();

const here = () => location.pathname + location.search;

// The ticket is in localStorage, which unlike a cookie belongs to this port alone.
function request(address, { headers, ...options } = {}) {
  const authorization = `Bearer ${localStorage.getItem("ticket") ?? "none"}`;
  return fetch(address, { ...options, cache: "no-store", headers: { authorization, ...headers } });
}

async function post(address, fields = {}) {
  const response = await request(address, { method: "POST", body: JSON.stringify(fields) }).catch(() => {
    throw new Error("The console did not answer. Trying again is safe.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

function say(text) {
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
}

function show(fresh, next) {
  const arriving = next.address !== shown.address || next.signedOut !== shown.signedOut;
  const first = shown.address === null;
  tellTimes(fresh);
  if (arriving) {
    page.replaceChildren(...fresh.childNodes);
    paused = false;
    // Long pictures open at their latest end.
    for (const chart of page.querySelectorAll(".chart .scroll")) {
      if (chart.scrollWidth > 1600) chart.scrollLeft = chart.scrollWidth;
    }
    if (next.signedOut) page.querySelector("input").focus();
    else if (!first) page.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, history.state?.scrollY ?? 0);
  } else {
    const following = [...page.querySelectorAll(".chart .scroll")].filter(
      (chart) => chart.scrollLeft && chart.scrollLeft + chart.clientWidth >= chart.scrollWidth - 1,
    );
    morph(page, fresh);
    for (const chart of following) chart.scrollLeft = chart.scrollWidth;
  }
  document.title = `${page.querySelector("main").dataset.title} · Turnkeeper`;
  shown = next;
}

function showSignIn() {
  if (shown.signedOut) return;
  show(document.getElementById("signed-out").content.cloneNode(true), { address: here(), signedOut: true });
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const address = here();
  const began = performance.now();
  const again = address === shown.address && !shown.signedOut;
  try {
    if (!localStorage.getItem("ticket")) return showSignIn();
    const headers = again && shown.version ? { "if-none-match": shown.version } : {};
    const response = await request(address, { headers, signal: AbortSignal.timeout(15000) });
    const text = await response.text();
    if (turn !== latest) return;
    const isPage = response.headers.get("content-type")?.startsWith("text/html");
    outage.hidden = isPage || [304, 401].includes(response.status);
    if (response.status === 401) return showSignIn();
    if (!outage.hidden) outage.textContent = `This page is out of date. ${text}`;
    // Nothing moves under a pointer that is pressing on it.
    if (isPage && !(again && (paused || pressed))) {
      const version = getSelection().isCollapsed ? response.headers.get("etag") : null;
      show(new DOMParser().parseFromString(text, "text/html").body, { address, version, signedOut: false });
    }
  } catch {
    if (turn !== latest) return;
    outage.hidden = false;
    outage.textContent = "This page is out of date: the console does not answer. Trying again…";
  }
  tellTimes(page, '[data-as="ago"], [data-as="since"]');
  // A page that is slow to make is asked for less often, to spare the server.
  const took = Math.min(performance.now() - began, 2000);
  if (!paused && !document.hidden) timer = setTimeout(refresh, Math.max(PAUSE_MS, 2 * took));
}

function go(address) {
  if (address !== here()) {
    history.replaceState({ scrollY }, "");
    history.pushState(null, "", address);
  }
  return refresh();
}

async function download(link) {
  const response = await request(link.href);
  if (!response.ok) return say("That body cannot be downloaded.");
  const save = document.createElement("a");
  Object.assign(save, { href: URL.createObjectURL(await response.blob()), download: link.download }).click();
  URL.revokeObjectURL(save.href);
}

async function submit(form) {
  const address = form.getAttribute("action");
  const fields = Object.fromEntries(new FormData(form));
  if (form.method === "get") return go(`${address}?${new URLSearchParams(fields)}`);
  if (!requestIds.has(form)) requestIds.set(form, crypto.randomUUID());
  const error = form.querySelector(".error");
  try {
    const answer = await post(address, { ...fields, request_id: requestIds.get(form) });
    requestIds.delete(form);
    form.reset();
    error?.replaceChildren();
    if (answer.ticket) localStorage.setItem("ticket", answer.ticket);
    else say(answer.notice);
    await go(answer.location ?? here());
  } catch ({ message }) {
    if (error) error.textContent = message;
    else say(message);
  }
}

async function start() {
  const code = new URLSearchParams(location.hash.slice(1)).get("sign-in");
  let problem = "";
  if (code) {
    history.replaceState(null, "", here());
    await post("/sign-in", { code }).then(
      ({ ticket }) => localStorage.setItem("ticket", ticket),
      ({ message }) => (problem = message),
    );
  }
  await refresh();
  if (shown.signedOut) page.querySelector(".error").textContent = problem;
}

addEventListener("click", async (event) => {
  const control = event.target.closest("a[href], button");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const address = control.getAttribute("href");
  if (control.id === "pause") {
    paused = !paused;
    control.setAttribute("aria-pressed", paused);
    control.textContent = paused ? "Paused" : "Live";
    refresh();
  } else if (control.id === "sign-out") {
    await post("/sign-out").catch(({ message }) => say(message));
    localStorage.removeItem("ticket");
    refresh();
  } else if (address?.startsWith("/")) {
    event.preventDefault();
    if (control.hasAttribute("download")) download(control);
    else go(address);
  }
});
addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.target);
});
addEventListener("input", (event) => requestIds.delete(event.target.form));
addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey;
  if (event.key === "Enter" && modified) event.target.form?.requestSubmit();
  if (event.key === "/" && !modified && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    page.querySelector("#search [name=q]")?.select();
  }
});
addEventListener("pointerdown", (event) => (pressed = event.button === 0 && !event.target.matches("select")));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (pressed = false));
addEventListener("popstate", refresh);
addEventListener("storage", refresh);
addEventListener("hashchange", start);
document.addEventListener("visibilitychange", refresh);
history.scrollRestoration = "manual";
start();
