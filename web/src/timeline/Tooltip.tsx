import { useLayoutEffect, useRef } from "preact/hooks";
import { lineOf } from "../data/code";
import { errorOf, factsOf, isCritical, titleOf } from "../data/describe";
import { around, type Event, endOf, labelOf, startOf, within } from "../data/events";
import { type Lane, layout, NONE } from "../data/layout";
import { duration, number } from "../format";
import { eventAtPoint, slotAt, timeAt } from "./geometry";
import { hover, MOUSE_REACH } from "./gestures";

function describeEvent(event: Event, x: number): string[] {
  const line = lineOf(event);
  const error = errorOf(event);
  const { about, kind } = labelOf(event);
  const [first, end] = within(event.row, { from: timeAt(x - 0.5), to: timeAt(x + 0.5) });
  return [
    titleOf(event),
    error === undefined ? "" : `Failed: ${error}`,
    kind === "operation" ? "" : about,
    ...factsOf(event).map(([label, value]) => `${label}: ${value}`),
    line === NONE ? "" : `${layout.lines[line].place}  ${layout.lines[line].text}`,
    isCritical(event) ? "On the critical path" : "",
    end - first > 2 ? `One of ${number(end - first)} in this pixel. Zoom in for the others.` : "",
  ];
}

function describeGap(lane: Lane | undefined, time: number): string[] {
  const near = lane?.gap ? around(lane, time) : [];
  const from = Math.max(...near.map(endOf).filter((end) => end <= time));
  const to = Math.min(...near.map(startOf).filter((start) => start >= time));
  return lane && Number.isFinite(to - from) ? [lane.gap, `Duration: ${duration(to - from)}`] : [];
}

/** Says what is under the mouse. */
export function Tooltip() {
  const box = useRef<HTMLDivElement>(null);
  const at = hover.value;
  useLayoutEffect(() => {
    if (!box.current || !at) return;
    const { offsetWidth, offsetHeight, style } = box.current;
    const below = at.screen.y + 18;
    const top = below + offsetHeight < innerHeight ? below : at.screen.y - offsetHeight - 12;
    style.left = `${Math.max(0, Math.min(at.screen.x + 12, innerWidth - offsetWidth - 20))}px`;
    style.top = `${Math.max(0, top)}px`;
  });
  if (!at) return null;
  const event = eventAtPoint(at.x, at.y, MOUSE_REACH);
  const lines = event ? describeEvent(event, at.x) : describeGap(slotAt(at.y)?.lane, timeAt(at.x));
  if (!lines.length) return null;
  return (
    <div id="tooltip" role="tooltip" ref={box}>
      {lines.filter(Boolean).map((line) => (
        <div key={line}>{line}</div>
      ))}
    </div>
  );
}
