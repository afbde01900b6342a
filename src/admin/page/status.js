// Polls the status, and keeps the page in step with it and with the reader's filter.

import {byTone, duration, judgeDaemon, judgeEndpoint, plural} from "./health.js";
import {History, KEPT_MS} from "./history.js";
import {count, endpointCard, figures, problemList, update} from "./view.js";

const PAGE_LENGTH = 20;
const POLL_MS = 2000;
const LONGEST_POLL_MS = 60000;
// A large status is asked for less often, so that an open page costs the daemon little.
const BYTES_PER_MS = 400;
const SILENCE_MS = 5000;

const element = id => document.getElementById(id);
const main = document.querySelector("main");
const history = new History();
const rowSteps = new Map();
let endpoints = [];
let page = 0;
let answeredAt = null;

function matches({endpoint}, words) {
  const text = [endpoint.name, ...endpoint.listen, ...endpoint.upstreams.map(each => each.address),
                ...endpoint.routes.map(route => route.name)].join(" ").toLowerCase();
  return words.every(word => text.includes(word));
}

function showEndpoints() {
  const filter = element("filter").value;
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const isNamed = each => each.endpoint.name === filter;
  const found = words.length === 0 ? endpoints
    : endpoints.filter(each => matches(each, words)).sort((a, b) => isNamed(b) - isNamed(a));
  const lastPage = Math.max(0, Math.ceil(found.length / PAGE_LENGTH) - 1);

  page = Math.min(page, lastPage);
  const first = page * PAGE_LENGTH;
  const shown = found.slice(first, first + PAGE_LENGTH);
  update(element("endpoints"), shown.map(each =>
    endpointCard(each, history.of(each.endpoint.name), rowSteps.get(each.endpoint.name) ?? 0)));
  element("shown").textContent = found.length === 0 ? "No endpoint matches"
    : `${count(first + 1)}–${count(first + shown.length)} of ${count(found.length)}`;
  element("previous").disabled = page === 0;
  element("next").disabled = page === lastPage;
}

function show(status, nowS) {
  endpoints = status.endpoints.map(endpoint => judgeEndpoint(endpoint, nowS)).sort(byTone);
  const problems = [...judgeDaemon(status), ...endpoints.flatMap(each => each.problems)];
  const older = status.predecessors.reduce((total, each) => total + each.sessions, 0);

  document.title = `${problems.length > 0 ? `(${problems.length}) ` : ""}arknetd ${location.host}`;
  element("daemon").textContent = [
    status.version, `up ${duration(status.uptime_ms / 1000)}`,
    `${status.model}, ${plural(status.lanes.length, "lane")}`,
    older > 0 && `${plural(older, "session")} in older processes`].filter(Boolean).join(" · ");
  update(element("problems"), [problemList(problems.sort(byTone))]);
  update(element("totals"), figures(history.total, "card"));
  showEndpoints();
}

function showReachable(isReachable) {
  main.hidden = !answeredAt;
  main.classList.toggle("stale", !isReachable);
  element("unreachable").hidden = isReachable;
  if (isReachable)
    return;
  document.title = `(no answer) arknetd ${location.host}`;
  element("unreachable").textContent = "The daemon is out of reach. Trying again." +
    (answeredAt ? ` The figures below are from ${answeredAt.toLocaleString()}.` : "");
}

// Gives up when nothing arrives for a while, however long the whole answer takes.
async function download() {
  const control = new AbortController();
  const watch = () => setTimeout(() => control.abort(), SILENCE_MS);
  let timer = watch();

  try {
    const response = await fetch("status.json", {signal: control.signal});
    if (!response.ok)
      throw new Error(response.statusText);
    const ms = performance.now();
    const text = await new Response(response.body.pipeThrough(new TransformStream({
      transform(piece, output) {
        clearTimeout(timer);
        timer = watch();
        output.enqueue(piece);
      }}))).text();
    // Certificates expire by the daemon's clock, and not by the reader's.
    const nowS = (Date.parse(response.headers.get("Date")) || Date.now()) / 1000;
    return {status: JSON.parse(text), size: text.length, ms, nowS};
  } finally {
    clearTimeout(timer);
  }
}

async function poll() {
  const answer = await download().catch(() => null);
  const pauseMs = Math.min(Math.max(POLL_MS, (answer?.size ?? 0) / BYTES_PER_MS), LONGEST_POLL_MS);

  setTimeout(poll, pauseMs);
  if (answer) {
    answeredAt = new Date();
    history.add(answer.status, answer.ms);
    show(answer.status, answer.nowS);
    element("refresh").textContent = `Refreshes every ${duration(pauseMs / 1000)}. The plots ` +
      `begin when this page is opened, and show up to ${duration(KEPT_MS / 1000)}.`;
  }
  showReachable(Boolean(answer));
}

function turnTo(number) {
  page = number;
  showEndpoints();
}

// The filter is kept in the address, so that it can be linked to.
function readFilter() {
  element("filter").value = new URLSearchParams(`=${location.hash.slice(1)}`).get("");
  turnTo(0);
}

element("filter").addEventListener("input", ({target}) => {
  window.history.replaceState(null, "", `#${encodeURIComponent(target.value)}`);
  turnTo(0);
});
element("previous").addEventListener("click", () => turnTo(page - 1));
element("next").addEventListener("click", () => turnTo(page + 1));
element("endpoints").addEventListener("click", ({target}) => {
  if (target.matches("button")) {
    rowSteps.set(target.value, (rowSteps.get(target.value) ?? 0) + 1);
    showEndpoints();
  }
});
window.addEventListener("hashchange", () => {
  readFilter();
  element("filter").scrollIntoView();
});
readFilter();
poll();
