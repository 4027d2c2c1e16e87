/** Zooms and pans the timeline. */

import { type Event, type Range, rangeOf, whole } from "./data/events";
import { selection, view } from "./state";

const MIN_SPAN_NS = 200;
const MARGIN = 0.04; // on each side of a stretch that is zoomed to

export const spanOf = ({ from, to }: Range) => to - from;

/** Return the nearest range that the timeline can show. */
export function limited(range: Range): Range {
  const span = Math.max(MIN_SPAN_NS, spanOf(range));
  if (span >= spanOf(whole)) return whole;
  const from = Math.max(whole.from, Math.min((range.from + range.to - span) / 2, whole.to - span));
  return { from, to: from + span };
}

export function show(range: Range): void {
  view.value = limited(range);
}

export function zoomTo({ from, to }: Range, margin = MARGIN): void {
  const space = margin * (to - from);
  show({ from: Math.max(whole.from, from - space), to: Math.min(whole.to, to + space) });
}

/** Move the view by a share of its own length. */
export function pan(share: number): void {
  const { from, to } = view.value;
  const shift = share * (to - from);
  show({ from: from + shift, to: to + shift });
}

/** Multiply the view's length, while the instant `anchor` stays where it is on the screen. */
export function zoomAround(anchor: number, factor: number): void {
  const { from, to } = view.value;
  const bounded = Math.max(factor, MIN_SPAN_NS / (to - from));
  show({ from: anchor - (anchor - from) * bounded, to: anchor + (to - anchor) * bounded });
}

/** Multiply the view's length, and centre it on the selection if there is one. */
export function zoom(factor: number): void {
  const middle = focusOf(selection.value);
  const half = (factor * spanOf(view.value)) / 2;
  show({ from: middle - half, to: middle + half });
}

/** Return the middle of an event's visible part, or of all of it, or without one, of the view. */
export function focusOf(event: Event | null): number {
  const { from, to } = event ? rangeOf(event) : view.value;
  const [first, last] = [Math.max(from, view.value.from), Math.min(to, view.value.to)];
  return first <= last ? (first + last) / 2 : (from + to) / 2;
}

/** Pan to an event, unless some of it is in view already. */
export function reveal(event: Event): void {
  const { from, to } = rangeOf(event);
  if (to <= view.value.from || from >= view.value.to) {
    const half = spanOf(view.value) / 2;
    const edge = from >= view.value.to ? from : to;
    const middle = to - from < half ? (from + to) / 2 : edge;
    show({ from: middle - half, to: middle + half });
  }
}
