/**
 * Draws a lane's events.
 *
 * A wide event is a rectangle. Narrow ones share their columns of pixels: each colour gets a part
 * of the column's height in proportion to its time there. Work is stacked from the bottom, and
 * waits from the top.
 */

import { lineOf } from "../data/code";
import { column } from "../data/columns";
import { labelOf, within } from "../data/events";
import { type Lane, layout, NONE, type Row } from "../data/layout";
import { view } from "../state";
import { nsPerPixel, viewport } from "./geometry";
import { isStripe, paintsOf, palette } from "./palette";

const MIN_RECTANGLE = 3; // pixels wide
const MIN_WORK_HEIGHT = 2; // so that a lone short event stays visible
const MIN_CAPTION = 28;
const GOLDEN_RATIO = 0.618033988749895;

type Context = CanvasRenderingContext2D;

const columns = new OffscreenCanvas(1, 1);
const columnsContext = columns.getContext("2d") as OffscreenCanvasRenderingContext2D;

/** For each paint that is in use, the share of each pixel that its narrow events cover. */
type Coverage = (Float64Array | undefined)[];

export function drawBars(context: Context, lane: Lane, rows: Row[], top: number, height: number) {
  const coverage: Coverage = palette.value.paints.map(() => undefined);
  for (const row of rows) {
    for (const i of addCoverage(row, coverage)) drawRectangle(context, lane, row, i, top, height);
  }
  if (!coverage.some(Boolean)) return;
  const image = imageOf(coverage, Math.ceil(viewport.value.width), height);
  if (columns.width !== image.width || columns.height !== height) {
    [columns.width, columns.height] = [image.width, height];
  }
  columnsContext.putImageData(image, 0, 0);
  context.drawImage(columns, 0, top);
}

/**
 * Add a row's narrow events to the coverage, and return the places of its wide ones.
 * The loop runs for every event in view, so it allocates nothing.
 */
function addCoverage(row: Row, coverage: Coverage): number[] {
  const start = column(row.kind, "start");
  const length = column(row.kind, "length");
  const paints = paintsOf(row.kind);
  const origin = view.value.from;
  const scale = 1 / nsPerPixel();
  // There is a margin on each side, for events that begin before the view or end after it.
  const width = viewport.value.width + 2 * MIN_RECTANGLE + 2;
  const range = within(row, view.value);
  const wide = [];
  for (let i = range[0], end = range[1]; i < end; i++) {
    let rest = length[i] * scale + 1e-9; // An event of no length is drawn too.
    if (rest >= MIN_RECTANGLE) {
      wide.push(i);
      continue;
    }
    let shares = coverage[paints[i]];
    if (!shares) {
      shares = new Float64Array(width);
      coverage[paints[i]] = shares;
    }
    const left = (start[i] - origin) * scale + MIN_RECTANGLE;
    let x = left | 0;
    for (let room = x + 1 - left; rest > room; room = 1) {
      shares[x++] += room;
      rest -= room;
    }
    shares[x] += rest;
  }
  return wide;
}

function imageOf(coverage: Coverage, width: number, height: number): ImageData {
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const layers = coverage.flatMap((shares, n) =>
    shares ? [{ shares: shares.subarray(MIN_RECTANGLE), paint: palette.value.paints[n] }] : [],
  );
  for (const isWait of [true, false]) {
    const own = layers.filter(({ paint }) => paint.hatched === isWait);
    for (let x = 0; x < width && own.length; x++) {
      let covered = 0;
      for (const { shares } of own) covered += shares[x];
      if (!covered) continue;
      const tall = Math.max(isWait ? 0 : MIN_WORK_HEIGHT, Math.min(1, covered) * height);
      // Each column rounds at a different point, so the rounding errors cancel across columns.
      let reached = (x * GOLDEN_RATIO) % 1;
      let y = 0;
      for (const { shares, paint } of own) {
        reached += (shares[x] / covered) * tall;
        for (; y + 1 <= reached && y < height; y++) {
          const row = isWait ? y : height - 1 - y;
          pixels[row * width + x] = isStripe(x, row) ? paint.stripe : paint.ground;
        }
      }
    }
  }
  return image;
}

function drawRectangle(
  context: Context,
  lane: Lane,
  row: Row,
  i: number,
  top: number,
  height: number,
): void {
  const paint = palette.value.paints[paintsOf(row.kind)[i]];
  const from = (column(row.kind, "start")[i] - view.value.from) / nsPerPixel();
  const to = from + column(row.kind, "length")[i] / nsPerPixel();
  const left = Math.round(Math.max(0, from));
  const width = Math.round(Math.min(viewport.value.width + 1, to)) - left;
  context.fillStyle = paint.style;
  context.fillRect(left, top, width > 8 && !paint.hatched ? width - 1 : width, height);
  if (width < MIN_CAPTION || row.strip) return;
  const event = { lane, row, i };
  const line = row.kind === "sample" ? lineOf(event) : NONE;
  const { name } = labelOf(event);
  const place = line === NONE ? undefined : layout.lines[line].place;
  const room = width - 8;
  const captions = place ? [`${place} ${name}`, place, place.replace(/^.*:/, ":")] : [name];
  const caption = captions.find((text) => context.measureText(text).width <= room);
  context.fillStyle = paint.text;
  context.fillText(caption ?? shortened(context, name, room), left + 4, top + height / 2 + 1, room);
}

/** Return as much of a text as fits, or nothing if that would be too little to recognise. */
function shortened(context: Context, text: string, room: number): string {
  const fitting = Math.floor((text.length * room) / context.measureText(text).width);
  return fitting < 7 ? "" : `${text.slice(0, fitting - 2)}…`;
}
