// Builds the parts of the page. Every string becomes a text node, and never markup.

import {plural} from "./health.js";

const PROBLEMS_SHOWN = 8;
const ROWS_SHOWN = 8;
const ROWS_STEP = 200;
const LISTEN_SHOWN = 4;
const SHORTEST_PLOT_MS = 30000;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes))
    node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const span = (style, text) => text && html("span", {class: style}, text);
const badge = ({tone, label}) => span(`badge ${tone}`, label);

// Changes only what differs, so that a refresh keeps the selection and the focus.
export function update(parent, nodes) {
  while (parent.childNodes.length > nodes.length)
    parent.lastChild.remove();
  nodes.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) {
      parent.append(node);
    } else if (!old.cloneNode().isEqualNode(node.cloneNode())) {
      old.replaceWith(node);
    } else {
      update(old, [...node.childNodes]);
    }
  });
}

export const count = number => number.toLocaleString("en");

function scaled(number, units) {
  let step = 0;
  for (; number >= 999.5 && step < units.length - 1; step++)
    number /= 1000;
  return Number(number.toPrecision(3)) + units[step];
}

const rate = number => scaled(Math.round(number * 100) / 100, ["/s", "k/s", "M/s"]);
const bits = bytes => scaled(Math.round(8 * bytes), [" bit/s", " kbit/s", " Mbit/s", " Gbit/s"]);

// In the order of a point's values.
const FIGURES = [["Sessions", count], ["New sessions", rate], ["From clients", bits],
                 ["To clients", bits], ["Refused, dropped", rate]];

function plot(points, index, format) {
  const known = points.filter(point => !Number.isNaN(point.values[index]));
  const peak = Math.max(0, ...known.map(point => point.values[index]));
  const endMs = points.at(-1).ms;
  const lengthMs = Math.max(SHORTEST_PLOT_MS, endMs - points[0].ms);
  const x = point => (100 - 100 * (endMs - point.ms) / lengthMs).toFixed(1);
  const line = known.map(
    point => `${x(point)},${(100 - 90 * point.values[index] / (peak || 1)).toFixed(1)}`).join(" ");

  return svg("svg", {viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img"},
    svg("title", {}, `Peak: ${format(peak)}`),
    peak > 0 && [svg("polygon", {points: `${x(known[0])},100 ${line} ${x(known.at(-1))},100`}),
                 svg("polyline", {points: line})]);
}

export const figures = (points, style = "") => FIGURES.map(([title, format], index) => {
  const value = points.at(-1).values[index];
  return html("div", {class: `figure ${style}`}, span("faint", title),
    html("strong", {}, Number.isNaN(value) ? "–" : format(value)), plot(points, index, format));
});

export function problemList(problems) {
  if (problems.length === 0)
    return html("div", {class: "card good"}, html("h2", {}, "No problems"));
  const more = problems.length - PROBLEMS_SHOWN;
  return html("div", {class: `card ${problems[0].tone}`},
    html("h2", {}, plural(problems.length, "problem")),
    html("ul", {}, problems.slice(0, PROBLEMS_SHOWN).map(({tone, name, text}) => html("li", {},
      badge({tone, label: tone}),
      html("span", {}, name && [html("a", {href: `#${encodeURIComponent(name)}`}, name), ": "],
           text)))),
    more > 0 && html("p", {class: "faint"},
      `And ${count(more)} more. Endpoints with problems are listed first.`));
}

// Each item gives the cells of a row.
function table(heads, items, limit, cellsOf) {
  return items.length > 0 && html("table", {},
    html("tr", {}, heads.map(head => html("th", {scope: "col"}, head))),
    items.slice(0, limit).map(
      item => html("tr", {class: item.tone}, cellsOf(item).map(cell => html("td", {}, cell)))));
}

const joined = (...parts) => parts.flat().filter(Boolean).join(" · ");

function abridged(list) {
  const more = list.length - LISTEN_SHOWN;
  return list.slice(0, LISTEN_SHOWN).join(", ") + (more > 0 ? ` and ${count(more)} more` : "");
}

const routeCells = ({route, ...health}) => [
  [route.name, span("faint", route.protocols.join("+"))],
  [badge(health), span("faint", abridged(route.upstreams))],
  count(route.sessions), count(route.sessions_total), count(route.queued)];

const upstreamCells = ({upstream, ...health}) => [
  [upstream.address, span("faint", joined(upstream.route, upstream.backup && "backup",
                                          upstream.weight !== 1 && `weight ${upstream.weight}`))],
  [badge(health), span("reason", health.reason)],
  count(upstream.sessions) + (upstream.max_sessions ? `/${count(upstream.max_sessions)}` : ""),
  count(upstream.sessions_total), count(upstream.failures)];

const certificateCells = ({certificate, ...health}) => [
  certificate.path,
  [badge(health), span("faint", new Date(1000 * certificate.expires).toISOString().slice(0, 10))],
  "", "", ""];

// `steps` is how often the reader has asked for more rows.
export function endpointCard(judged, points, steps) {
  const {endpoint, routes, upstreams, certificates} = judged;
  const limit = ROWS_SHOWN + steps * ROWS_STEP;
  const hidden = [routes, upstreams, certificates].reduce(
    (total, rows) => total + Math.max(0, rows.length - limit), 0);

  return html("article", {class: `card ${judged.tone}`},
    html("div", {class: "title"}, html("h3", {}, endpoint.name), badge(judged),
      endpoint.queue.depth > 0 && span("badge warning", `${count(endpoint.queue.depth)} queued`),
      span("faint", joined(abridged(endpoint.listen), endpoint.protocols.join("+"),
                           endpoint.balance ?? "echo"))),
    html("div", {class: "figures"}, figures(points)),
    table(["Route", "Upstreams", "Sessions", "Total", "Queued"], routes, limit, routeCells),
    table(["Upstream", "State", "Sessions", "Total", "Failures"], upstreams, limit, upstreamCells),
    table(["Certificate", "Expiry", "", "", ""], certificates, limit, certificateCells),
    hidden > 0 && html("button", {value: endpoint.name}, `Show more (${count(hidden)} hidden)`));
}
