/** The dependencies between tasks, the critical path, and the tasks that failed. */

import { column, hasColumn } from "./columns";
import { compare, type Event, endOf, eventAt } from "./events";
import { layout, lazy, NONE } from "./layout";

/** Node n's neighbours are `targets[first[n]]` up to `targets[first[n + 1]]`. */
interface Edges {
  first: Float64Array;
  targets: Float64Array;
}

const backwards = (): Edges => ({
  first: column("node", "first"),
  targets: column("edge", "source"),
});

const forwards = lazy((): Edges => {
  const { first, targets: sources } = backwards();
  const starts = new Float64Array(first.length + 1);
  for (const source of sources) starts[source + 1]++;
  for (let node = 1; node < starts.length; node++) starts[node] += starts[node - 1];
  const targets = new Float64Array(sources.length);
  const nextFree = starts.slice();
  for (let node = 0; node < first.length - 1; node++) {
    for (let edge = first[node]; edge < first[node + 1]; edge++) {
      targets[nextFree[sources[edge]]++] = node;
    }
  }
  return { first: starts, targets };
});

const taskOfNode = lazy(() => {
  const tasks = new Int32Array(layout.sizes.node ?? 0).fill(NONE);
  const nodes = column("task", "node");
  for (let task = 0; task < nodes.length; task++) tasks[nodes[task]] = task;
  return tasks;
});

/** Follow edges from a task as far as the next tasks, through steps such as a partition. */
function neighbours(task: Event, { first, targets }: Edges): Event[] {
  const found: Event[] = [];
  const seen = new Set<number>();
  const stack = [column("task", "node")[task.i]];
  for (let node = stack.pop(); node !== undefined; node = stack.pop()) {
    for (const next of targets.subarray(first[node], first[node + 1])) {
      if (seen.has(next)) continue;
      seen.add(next);
      if (taskOfNode()[next] === NONE) stack.push(next);
      else found.push(eventAt("task", taskOfNode()[next]));
    }
  }
  return found;
}

/** The one that ended last comes first, because it is the one that held the task up. */
export const tasksBefore = (task: Event) =>
  neighbours(task, backwards()).sort((a, b) => endOf(b) - endOf(a));

export const tasksAfter = (task: Event) => neighbours(task, forwards()).sort(compare);

function tasksWith(name: string): number[] {
  const values = hasColumn("task", name) ? column("task", name) : [];
  const found = [];
  for (let i = 0; i < values.length; i++) if (values[i] >= 0) found.push(i);
  return found;
}

/** Places in the table of tasks, in ascending order. */
export const criticalTasks = lazy(() => tasksWith("critical"));
export const failedTasks = lazy(() => tasksWith("error"));
