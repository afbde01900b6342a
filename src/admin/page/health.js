// Judges a status: what is wrong, and how badly.

export const TONES = ["critical", "warning", "neutral", "good"];
export const byTone = (a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone);

const DAY_S = 86400;
const EXPIRES_SOON_S = 14 * DAY_S;

export const plural = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [size, unit] = [[DAY_S, "day"], [3600, "hour"], [60, "minute"]]
    .find(([length]) => seconds >= 2 * length) ?? [1, "second"];
  return plural(Math.floor(seconds / size), unit);
}

function judgeUpstream(upstream) {
  const reason = upstream.check_failure ?? upstream.reason;
  const down = upstream.addresses.filter(address => !address.up && !address.disabled);

  if (upstream.state === "down" || upstream.state === "unresolved")
    return {upstream, tone: "critical", label: upstream.state, reason};
  if (upstream.state !== "up")
    return {upstream, tone: "neutral", label: upstream.state};
  if (down.length > 0) {
    const which = down.map(each => each.address).join(", ");
    return {upstream, tone: "warning", label: "partly down",
            reason: reason ? `${which}: ${reason}` : which};
  }
  return {upstream, tone: "good", label: "up", reason: reason && `last check: ${reason}`};
}

function judgeGroup(upstreams) {
  const count = state => upstreams.filter(upstream => upstream.state === state).length;
  const wanted = upstreams.length - count("disabled") - count("removed");
  const label = `${count("up")} of ${upstreams.length - count("removed")} up`;

  if (count("up") === 0)
    return {label, tone: count("checking") > 0 ? "neutral" : "critical"};
  return {label, tone: count("up") + count("checking") < wanted ? "warning" : "good"};
}

function judgeRoutes(endpoint) {
  const {routes} = endpoint;
  const key = (route, address) => JSON.stringify([route, address]);
  const upstreams = new Map(routes.length > 0
    ? endpoint.upstreams.map(each => [key(each.route, each.address), each]) : []);

  return routes.map(route => ({route, ...judgeGroup(route.upstreams.flatMap(address =>
    upstreams.get(key(route.name, address)) ?? upstreams.get(key(null, address)) ?? []))}));
}

function judgeCertificate(certificate, nowS) {
  const left = certificate.expires - nowS;

  if (left <= 0)
    return {certificate, tone: "critical", label: `expired ${duration(-left)} ago`};
  return {certificate, tone: left < EXPIRES_SOON_S ? "warning" : "good",
          label: `expires in ${duration(left)}`};
}

const isBad = each => each.tone === "critical" || each.tone === "warning";

// An endpoint with its parts, each list with the worst first.
export function judgeEndpoint(endpoint, nowS) {
  const upstreams = endpoint.upstreams.map(judgeUpstream).sort(byTone);
  const routes = judgeRoutes(endpoint).sort(byTone);
  const certificates = endpoint.certificates.map(each => judgeCertificate(each, nowS)).sort(byTone);
  const parts = {endpoint, upstreams, routes, certificates};
  const problems = [];
  const note = (tone, text) => problems.push({tone, text, name: endpoint.name});

  if (endpoint.removed)
    return {...parts, problems, tone: "neutral", label: "removed"};
  const isDown = !endpoint.echo && judgeGroup(endpoint.upstreams).tone === "critical";
  if (isDown)
    note("critical", "No upstream is up.");
  for (const {route, tone} of isDown ? [] : routes)
    if (tone === "critical")
      note(tone, `No upstream of route ${route.name} is up.`);
  for (const {upstream, label, reason} of upstreams.filter(isBad))
    note("warning", `Upstream ${upstream.address} is ${label}${reason ? `: ${reason}` : ""}.`);
  for (const {name, reason} of endpoint.srv.filter(each => each.reason))
    note("warning", `The SRV name ${name} does not resolve: ${reason}.`);
  for (const {certificate, tone, label} of certificates.filter(isBad))
    note(tone, `Certificate ${certificate.path} ${label}.`);
  if (endpoint.queue.depth > 0)
    note("warning", `The queue holds ${plural(endpoint.queue.depth, "client")}; the first has ` +
                    `waited ${duration(endpoint.queue.longest_ms / 1000)}.`);

  const tone = problems.sort(byTone)[0]?.tone ?? "good";
  return {...parts, problems, tone, label: isDown ? "down" : tone === "good" ? "ok" : tone};
}

export function judgeDaemon({state, reloads, descriptors}) {
  return [
    state === "draining" && {tone: "critical", text: "The daemon is stopping."},
    reloads.last_failed && {
      tone: "critical",
      text: "The last reload failed, so the file differs from what runs. The log says why."},
    descriptors.left < descriptors.capacity / 10 && {
      tone: "critical",
      text: `Only ${descriptors.left} of ${descriptors.capacity} file descriptors are left.`},
  ].filter(Boolean);
}
