/**
 * The timeline. The canvas is only as tall as the part of the lanes that is scrolled into view, and
 * only those lanes have a name in the document, so thousands of lanes cost no more than twenty.
 */

import { effect, untracked } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { toggleGroup, zoomToSelection } from "../actions";
import { within } from "../data/events";
import { type Lane, lanes, layout } from "../data/layout";
import { collapsed, matches, selection, view } from "../state";
import { draw, scaleOf, ticks } from "./draw";
import * as geometry from "./geometry";
import { AXIS_HEIGHT, type Slot, viewport } from "./geometry";
import { axisGestures, brush, canvasGestures } from "./gestures";
import { Legend } from "./Legend";
import { palette } from "./palette";
import { Toolbar } from "./Toolbar";
import { Tooltip } from "./Tooltip";

function Axis() {
  const ends = brush.value;
  return (
    <div id="axis" title="Drag here to zoom to a stretch" {...axisGestures}>
      {ticks.value.map(({ x, text }) => (
        <span key={text} style={{ left: `${x}px` }}>
          {x + 8 * text.length < viewport.value.width && text}
        </span>
      ))}
      {ends && (
        <i
          class="brush"
          style={{
            left: `${Math.min(...ends)}px`,
            width: `${Math.abs(ends[1] - ends[0])}px`,
            height: `${AXIS_HEIGHT + viewport.value.height}px`,
          }}
        />
      )}
    </div>
  );
}

function Name({ slot: { group, lane, top, height } }: { slot: Slot }) {
  const style = { top: `${top}px`, height: `${height}px` };
  if (!lane) {
    const isOpen = !collapsed.value.includes(group);
    const toggle = () => toggleGroup(group);
    return (
      <button type="button" class="group" style={style} aria-expanded={isOpen} onClick={toggle}>
        {layout.groups[group].title}
      </button>
    );
  }
  return (
    <div class={selection.value?.lane === lane ? "lane selected" : "lane"} style={style}>
      <span title={lane.name}>{lane.name}</span>
      {geometry.isSeries(lane) && (
        <span class="scale">
          {scaleOf(lane.rows[0]).map((text) => (
            <span key={text}>{text}</span>
          ))}
        </span>
      )}
    </div>
  );
}

function Names() {
  return (
    <div id="names" style={{ height: `${geometry.totalHeight.value}px` }}>
      {geometry.visibleSlots.value.map((slot) => (
        <Name key={slot.lane ?? slot.group} slot={slot} />
      ))}
    </div>
  );
}

function hasMatchInView(lane: Lane): boolean {
  return lane.rows.some((row) =>
    matches.value
      ?.get(row.kind)
      ?.subarray(...within(row, view.value))
      .includes(1),
  );
}

/** Keep the canvas drawn, and the lanes that matter scrolled into view. Returns how to stop. */
function attach(scroller: HTMLElement, canvas: HTMLCanvasElement): () => void {
  function measure(): void {
    const height = Math.max(1, scroller.clientHeight - AXIS_HEIGHT);
    canvas.style.height = `${Math.min(height, geometry.totalHeight.value)}px`;
    const width = Math.max(1, canvas.clientWidth);
    const scroll = Math.round(scroller.scrollTop);
    viewport.value = { width, height: canvas.clientHeight || 1, scroll };
  }
  function scrollTo(lane: Lane | undefined): void {
    const slot = lane && geometry.slotOfLane.value.get(lane);
    if (!slot) return;
    const lowest = slot.top + slot.height - viewport.value.height;
    scroller.scrollTop = Math.max(lowest, Math.min(scroller.scrollTop, slot.top - AXIS_HEIGHT));
  }
  measure();
  const observer = new ResizeObserver(measure);
  observer.observe(scroller);
  scroller.onscroll = measure;
  const stops = [
    () => observer.disconnect(),
    effect(() => {
      // Reading these subscribes to them. However often they change, a frame is drawn only once.
      void [view, selection, matches, palette, geometry.visibleSlots].map((each) => each.value);
      const frame = requestAnimationFrame(() => draw(canvas));
      return () => cancelAnimationFrame(frame);
    }),
    effect(() => {
      if (!matches.value) return;
      untracked(() => {
        const isShown = geometry.visibleSlots.value.some((s) => s.lane && hasMatchInView(s.lane));
        const first = isShown ? undefined : lanes.find(hasMatchInView);
        const slot = first && geometry.slotOfLane.value.get(first);
        if (slot) scroller.scrollTop = slot.top - AXIS_HEIGHT;
      });
    }),
    effect(() => {
      const lane = selection.value?.lane;
      untracked(() => scrollTo(lane));
    }),
  ];
  return () => {
    for (const stop of stops) stop();
  };
}

export function Timeline() {
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(
    () => attach(scroller.current as HTMLElement, canvas.current as HTMLCanvasElement),
    [],
  );
  return (
    <section id="timeline" aria-label="Timeline">
      <Toolbar />
      <div id="lanes" ref={scroller}>
        <div id="corner" />
        <Axis />
        <Names />
        <canvas
          id="canvas"
          ref={canvas}
          tabIndex={0}
          aria-label="Timeline. The arrow keys select an event, and ? lists the other keys."
          onDblClick={zoomToSelection}
          {...canvasGestures}
        />
      </div>
      <Legend />
      <Tooltip />
    </section>
  );
}
