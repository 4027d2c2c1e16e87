/** Ties events to stacks, and to the lines of the user's program. */

import { column, hasColumn, valueAt } from "./columns";
import type { Event } from "./events";
import { type Frame, type Kind, layout, lazy, NONE } from "./layout";

export const parentOf = (stack: number) => column("stack", "parent")[stack];
export const frameOf = (stack: number) => layout.frames[column("stack", "frame")[stack]];

/** For each stack, its innermost line of the user's. A stack always comes after its parent. */
export const lineOfStack = lazy(() => {
  const lines = new Int32Array(layout.sizes.stack ?? 0);
  for (let stack = 0; stack < lines.length; stack++) {
    const { line } = frameOf(stack);
    const parent = parentOf(stack);
    lines[stack] = line === NONE && parent !== NONE ? lines[parent] : line;
  }
  return lines;
});

export const hasLines = (kind: Kind) => hasColumn(kind, "stack") || hasColumn(kind, "line");

/** Return a function that gives the line of each event of a kind. A pool's task has its caller's. */
export function lineFinder(kind: Kind): (i: number) => number {
  const values = column(kind, kind === "task" ? "line" : "stack");
  const lines = lineOfStack();
  return kind === "task" ? (i) => values[i] : (i) => (values[i] < 0 ? NONE : lines[values[i]]);
}

export function lineOf({ row, i }: Event): number {
  const stack = valueAt(row.kind, "stack", i);
  return stack === undefined ? (valueAt(row.kind, "line", i) ?? NONE) : lineOfStack()[stack];
}

/** Return a stack's frames, the innermost first. */
export function framesOf(stack: number): Frame[] {
  const frames = [];
  for (; stack !== NONE; stack = parentOf(stack)) frames.push(frameOf(stack));
  return frames;
}

export const baseName = (path: string) => path.slice(path.search(/[^/\\]*$/));
