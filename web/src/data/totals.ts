/** Adds up the time within a range, by name, by stack and by line. */

import { framesOf, hasLines, lineFinder, lineOfStack } from "./code";
import { column, hasColumn } from "./columns";
import { type Range, rowsOf, within } from "./events";
import { type Kind, type Label, layout, NONE, type Row } from "./layout";

/** The part of the profile that the tables describe. */
export interface Scope extends Range {
  side: number;
}

/**
 * Call `visit` for each of the rows' events in the scope, with the part of its time that lies in
 * the scope, and with all of its time. As in the report, compilation and preemption do not count.
 */
function forEachEvent(
  rows: Row[],
  scope: Scope,
  visit: (i: number, part: number, all: number) => void,
): void {
  for (const row of rows.filter((each) => each.side === scope.side)) {
    const [start, length] = [column(row.kind, "start"), column(row.kind, "length")];
    const losses = ["compiling", "preempted"]
      .filter((name) => hasColumn(row.kind, name))
      .map((name) => column(row.kind, name));
    const [first, end] = within(row, scope);
    for (let i = first; i < end; i++) {
      let all = length[i];
      for (const lost of losses) all -= Math.max(0, lost[i]);
      const inside = Math.min(scope.to, start[i] + length[i]) - Math.max(scope.from, start[i]);
      visit(i, all === length[i] ? inside : (inside * all) / length[i], all);
    }
  }
}

export interface NameTotal {
  label: Label;
  /** The kind of worker, for tasks. */
  worker?: string;
  count: number;
  total: number;
  median: number;
  longest: number;
  /** The line of its longest event. */
  line: number;
}

export function totalsByName(kind: Kind, scope: Scope): NameTotal[] {
  const labels = column(kind, "label");
  const lineAt = hasLines(kind) ? lineFinder(kind) : () => NONE;
  return [...new Set(rowsOf(kind).map((row) => row.worker))].flatMap((worker) => {
    const groups: { times: number[]; total: number; longest: number; at: number }[] = [];
    const rows = rowsOf(kind).filter((row) => row.worker === worker);
    forEachEvent(rows, scope, (i, part, all) => {
      groups[labels[i]] ??= { times: [], total: 0, longest: all, at: i };
      const group = groups[labels[i]];
      group.times.push(all);
      group.total += part;
      if (all > group.longest) [group.longest, group.at] = [all, i];
    });
    return groups.flatMap(({ times, total, longest, at }, label) => ({
      label: layout.labels[label],
      worker,
      count: times.length,
      total,
      median: median(times),
      longest,
      line: lineAt(at),
    }));
  });
}

function median(values: number[]): number {
  const sorted = new Float64Array(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export interface Times {
  running: number;
  waiting: number;
  gpu: number;
}

/** Return the time of each stack itself, without that of the stacks within it. */
export function timesByStack(scope: Scope, threads = rowsOf("sample")): Map<number, Times> {
  const found = new Map<number, Times>();
  function timesOf(stack: number): Times {
    let times = found.get(stack);
    if (!times) {
      times = { running: 0, waiting: 0, gpu: 0 };
      found.set(stack, times);
    }
    return times;
  }
  const [sampled, states] = [column("sample", "stack"), column("sample", "label")];
  forEachEvent(threads, scope, (i, part) => {
    const isWaiting = layout.labels[states[i]].hatched;
    timesOf(sampled[i])[isWaiting ? "waiting" : "running"] += part;
  });
  const launching = column("operation", "stack");
  forEachEvent(rowsOf("operation"), scope, (i, part) => {
    timesOf(launching[i]).gpu += part;
  });
  found.delete(NONE);
  return found;
}

export interface LineTotal extends Times {
  line: number;
  /** The threads' time, with that of the user's functions that the line called. */
  withCalls: number;
}

export function totalsByLine(scope: Scope): LineTotal[] {
  const totals = new Map<number, LineTotal>();
  for (const [stack, { running, waiting, gpu }] of timesByStack(scope)) {
    for (const line of new Set(framesOf(stack).map((frame) => frame.line))) {
      const total = totals.get(line) ?? { line, running: 0, waiting: 0, gpu: 0, withCalls: 0 };
      totals.set(line, total);
      total.withCalls += running + waiting;
      if (line === lineOfStack()[stack]) {
        total.running += running;
        total.waiting += waiting;
        total.gpu += gpu;
      }
    }
  }
  totals.delete(NONE);
  return [...totals.values()];
}
