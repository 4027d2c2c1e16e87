/** Keeps the state in the page's address, so that a view can be reloaded, sent, or gone back to. */

import { batch, effect, type Signal } from "@preact/signals";
import type { Event, Range } from "./data/events";
import { lanes, layout } from "./data/layout";
import * as state from "./state";
import { limited } from "./view";

const WRITE_AFTER_MS = 200; // Browsers limit how often a page may change its address.

interface Parameter {
  name: string;
  /** Returns null for the default, which is left out of the address. */
  write(): string | null;
  read(text: string | null): void;
}

/** `parse` returns nothing for a text that is not valid, as after a mistake in copying it. */
function parameter<T>(
  name: string,
  signal: Signal<T>,
  parse: (text: string) => T | undefined,
  show: (value: T) => string = String,
): Parameter {
  const initial = signal.peek();
  return {
    name,
    write: () => (show(signal.value) === show(initial) ? null : show(signal.value)),
    read: (text) => (signal.value = (text === null ? undefined : parse(text)) ?? initial),
  };
}

const oneOf =
  <T>(...choices: T[]) =>
  (text: string) =>
    choices.find((choice) => String(choice) === text);

const indexBelow = (limit: number) => (text: string) =>
  /^\d+$/.test(text) && Number(text) < limit ? Number(text) : undefined;

function parseView(text: string): Range | undefined {
  const [from, to] = text.split("_").map(Number);
  return Number.isFinite(to - from) && from < to ? limited({ from, to }) : undefined;
}

const showView = ({ from, to }: Range) => `${Math.round(from)}_${Math.round(to)}`;

function parseEvent(text: string): Event | undefined {
  const [index, kind, place = ""] = text.split("-");
  const lane = lanes[Number(index)];
  const i = indexBelow(Infinity)(place) ?? NaN;
  const row = lane?.rows.find((each) => each.kind === kind && each.from <= i && i < each.to);
  return row && { lane, row, i };
}

const showEvent = (e: Event | null) => (e ? `${e.lane.index}-${e.row.kind}-${e.i}` : "");

const parseGroups = (text: string) =>
  text.split("_").flatMap((each) => indexBelow(layout.groups.length)(each) ?? []);

const PARAMETERS = [
  parameter("view", state.view, parseView, showView),
  parameter("select", state.selection, parseEvent, showEvent),
  parameter("search", state.query, String),
  parameter("hide", state.collapsed, parseGroups, (groups) => groups.join("_")),
  parameter("side", state.side, indexBelow(layout.sides.length)),
  parameter("tab", state.tab, String),
  parameter("sort", state.sorting, String),
  parameter("line", state.sourceLine, indexBelow(layout.lines.length)),
  parameter("measure", state.flameMeasure, oneOf("all", "running", "gpu")),
  parameter("thread", state.flameLane, indexBelow(lanes.length)),
  parameter("libraries", state.flameLibraries, oneOf(true, false)),
  parameter("call", state.flameStack, indexBelow(layout.sizes.stack ?? 0)),
  parameter("enlarge", state.enlarged, oneOf("timeline", "tables")),
  parameter("theme", state.theme, oneOf("light", "dark")),
];

// A notebook's frame has no address of its own.
const hasAddress = location.protocol !== "about:";

function current(): string {
  const given = new URLSearchParams();
  for (const { name, write } of PARAMETERS) {
    const text = write();
    if (text !== null) given.set(name, text);
  }
  return location.href.split("#")[0] + (given.size ? `#${given}` : "");
}

function restore(): void {
  const given = new URLSearchParams(location.hash.slice(1));
  batch(() => {
    for (const { name, read } of PARAMETERS) read(given.get(name));
    state.settledView.value = state.view.value;
  });
}

export function followAddress(): void {
  if (!hasAddress) return;
  restore();
  addEventListener("popstate", restore);
  effect(() => {
    const address = current();
    const timer = setTimeout(() => history.replaceState(null, "", address), WRITE_AFTER_MS);
    return () => clearTimeout(timer);
  });
}

/** Make a change that the browser's Back button undoes. */
export function navigate(change: () => void): void {
  const before = current();
  batch(change);
  if (!hasAddress || current() === before) return;
  history.replaceState(null, "", before);
  history.pushState(null, "", current());
}
