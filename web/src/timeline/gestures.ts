/** What the mouse and fingers do on the timeline: pan, zoom, select and point. */

import { signal } from "@preact/signals";
import { select } from "../actions";
import { navigate } from "../address";
import { selection } from "../state";
import { pan, show, zoomAround } from "../view";
import { eventAtPoint, timeAt, viewport } from "./geometry";

export const MOUSE_REACH = 3; // pixels from the pointer to an event
const TOUCH_REACH = 14;
const MAX_CLICK_TRAVEL = 6;

interface Point {
  x: number;
  y: number;
}

/** Where the mouse is on the canvas, and on the screen. */
export const hover = signal<(Point & { screen: Point }) | null>(null);
/** The two ends of a stretch that is being dragged out, in pixels. */
export const brush = signal<[number, number] | null>(null);

const pointers = new Map<number, Point>();
/** How far the pointer has moved since it was pressed. A pinch is never a click. */
let travel = 0;

function pointOf(event: MouseEvent): Point {
  const { left, top } = (event.currentTarget as HTMLElement).getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

function press(event: PointerEvent, brushes: boolean): void {
  if (event.button !== 0) return;
  const point = pointOf(event);
  (event.currentTarget as HTMLElement).setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, point);
  travel = pointers.size > 1 ? Infinity : 0;
  brush.value = brushes ? [point.x, point.x] : null;
}

function move(event: PointerEvent): void {
  const [point, last] = [pointOf(event), pointers.get(event.pointerId)];
  const isPointing = !last && event.currentTarget instanceof HTMLCanvasElement;
  hover.value = isPointing ? { ...point, screen: { x: event.clientX, y: event.clientY } } : null;
  if (!last) return;
  pointers.set(event.pointerId, point);
  travel += Math.hypot(point.x - last.x, point.y - last.y);
  const other = [...pointers.values()].find((each) => each !== point);
  if (brush.value) {
    brush.value = [brush.value[0], Math.max(0, Math.min(viewport.value.width, point.x))];
  } else if (other) {
    // The instant under the other finger stays there, and this finger keeps its own instant.
    const apart = (from: Point) => Math.max(20, Math.hypot(from.x - other.x, from.y - other.y));
    zoomAround(timeAt(other.x), apart(last) / apart(point));
  } else {
    pan((last.x - point.x) / viewport.value.width);
    if (event.pointerType === "mouse") {
      document.getElementById("lanes")?.scrollBy(0, last.y - point.y);
    }
  }
}

function release(event: PointerEvent): void {
  if (!pointers.delete(event.pointerId)) return;
  const ends = brush.value;
  brush.value = null;
  if (event.type === "pointercancel") return;
  if (ends && Math.abs(ends[1] - ends[0]) > MAX_CLICK_TRAVEL) {
    navigate(() => show({ from: timeAt(Math.min(...ends)), to: timeAt(Math.max(...ends)) }));
  } else if (!ends && travel <= MAX_CLICK_TRAVEL) {
    const { x, y } = pointOf(event);
    const found = eventAtPoint(x, y, event.pointerType === "mouse" ? MOUSE_REACH : TOUCH_REACH);
    if (found) select(found);
    else selection.value = null;
  }
}

function turnWheel(event: WheelEvent): void {
  event.preventDefault();
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
  if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    pan((event.deltaX * unit) / viewport.value.width);
  } else {
    // A pinch on a touchpad arrives as small turns of the wheel with Ctrl held.
    const rate = event.ctrlKey && Math.abs(event.deltaY) < 50 ? 0.012 : 0.003;
    zoomAround(timeAt(pointOf(event).x), Math.exp(event.deltaY * unit * rate));
  }
}

const shared = {
  onPointerMove: move,
  onPointerUp: release,
  onPointerCancel: release,
  onPointerLeave: () => (hover.value = null),
  onWheel: turnWheel,
};

export const canvasGestures = {
  ...shared,
  onPointerDown: (event: PointerEvent) => press(event, event.shiftKey),
};

export const axisGestures = {
  ...shared,
  onPointerDown: (event: PointerEvent) => press(event, true),
};
