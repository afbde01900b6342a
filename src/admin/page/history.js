// The figures of the last minutes, worked out from one status to the next. The daemon keeps none.

export const KEPT_MS = 5 * 60 * 1000;

const sum = numbers => numbers.reduce((total, number) => total + number, 0);

// In the order of a point's values, after the open sessions.
const countersOf = endpoint => [
  endpoint.sessions_total, endpoint.bytes_in, endpoint.bytes_out,
  sum(Object.values(endpoint.refused)) + sum(Object.values(endpoint.dropped))];

function extend(points, point) {
  points.push(point);
  while (points[0].ms < point.ms - KEPT_MS)
    points.shift();
}

// A point is {ms, values}. A value is NaN while it is unknown.
export class History {
  total = [];
  #endpoints = new Map();
  #lastMs = NaN;

  of(name) {
    return this.#endpoints.get(name).points;
  }

  add(status, ms) {
    const seconds = (ms - this.#lastMs) / 1000;
    const endpoints = new Map();
    const totals = [0, ...Array(4).fill(seconds > 0 ? 0 : NaN)];

    for (const endpoint of status.endpoints) {
      const {points = [], counters: before = []} = this.#endpoints.get(endpoint.name) ?? {};
      const counters = countersOf(endpoint);
      // A restart sets the counters back.
      const values = [endpoint.sessions, ...counters.map(
        (count, i) => count >= before[i] ? (count - before[i]) / seconds : NaN)];

      extend(points, {ms, values});
      endpoints.set(endpoint.name, {points, counters});
      values.forEach((value, i) => totals[i] += value || 0);
    }
    extend(this.total, {ms, values: totals});
    this.#endpoints = endpoints;
    this.#lastMs = ms;
  }
}
