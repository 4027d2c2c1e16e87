/** Merges stacks into the tree of function calls that the flame graph draws. */

import { frameOf, lineOfStack, parentOf } from "./code";
import { type Frame, NONE } from "./layout";
import type { Times } from "./totals";

/** Python puts half a dozen frames from these files between a module and each that it imports. */
const IMPORT_MACHINERY = "<frozen importlib.";

export type Measure = "all" | "running" | "gpu";

export interface Call {
  /** The root has none. */
  frame?: Frame;
  /** One of the stacks that end in this call. It identifies the call in the page's address. */
  stack: number;
  parent?: Call;
  children: Map<string, Call>;
  total: number;
}

export interface CallTree {
  root: Call;
  callOf(stack: number): Call;
}

export function callTree(
  times: Map<number, Times>,
  measure: Measure,
  withLibraries: boolean,
): CallTree {
  const root: Call = { stack: NONE, children: new Map(), total: 0 };
  const known = new Map([[NONE, root]]);

  function callOf(innermost: number): Call {
    const unknown = [];
    let stack = innermost;
    for (; !known.has(stack); stack = parentOf(stack)) unknown.push(stack);
    let call = known.get(stack) as Call;
    for (stack of unknown.reverse()) {
      const frame = frameOf(stack);
      if (frame.line !== NONE || (withLibraries && !frame.file.startsWith(IMPORT_MACHINERY))) {
        const key = `${frame.function}\n${frame.file}`;
        const parent = call;
        call = parent.children.get(key) ?? { frame, stack, parent, children: new Map(), total: 0 };
        parent.children.set(key, call);
      }
      known.set(stack, call);
    }
    return call;
  }

  for (const [stack, { running, waiting, gpu }] of times) {
    // A thread that waits outside the user's code is an idle worker, and would swamp the rest.
    const all = running + (lineOfStack()[stack] === NONE ? 0 : waiting);
    const time = { all, running, gpu }[measure];
    for (let call: Call | undefined = callOf(stack); call; call = call.parent) call.total += time;
  }
  return { root, callOf };
}
