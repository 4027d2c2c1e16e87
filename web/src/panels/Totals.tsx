/** The tables of lines, of names and of single events, for the stretch that the timeline shows. */

import { useComputed } from "@preact/signals";
import { select, showMatches } from "../actions";
import { hasLines, lineOf } from "../data/code";
import { hasColumn } from "../data/columns";
import { errorOf, titleOf } from "../data/describe";
import { type Event, isSame, labelOf, laneOf, lengthOf, startOf, within } from "../data/events";
import { has, type Kind, layout, NONE } from "../data/layout";
import { nameQuery } from "../data/search";
import { type LineTotal, type NameTotal, totalsByName } from "../data/totals";
import { instant, number } from "../format";
import { lineTotals, matches, scope, selection } from "../state";
import { Swatch } from "../timeline/Legend";
import { spanOf } from "../view";
import { Button } from "./Button";
import { LineLink } from "./Details";
import { type Column, Table, timeColumn } from "./Table";

function lineColumn<T>(title: string, line: (item: T) => number): Column<T> {
  return {
    title,
    value(item) {
      const { file = "", number = 0, place = "" } = layout.lines[line(item)] ?? {};
      return file ? `${file} ${String(number).padStart(9)}` : place;
    },
    cell: (item) => line(item) !== NONE && <LineLink line={line(item)} />,
    look: "name",
  };
}

const eachOf =
  <T,>(items: T[]) =>
  (visit: (item: T) => void) =>
    items.forEach(visit);

/** The figures of a line, which the source view shows too. */
export const LINE_FIGURES: Column<LineTotal>[] = [
  ...(has("sample")
    ? [
        timeColumn<LineTotal>("Time", (line) => line.running + line.waiting),
        timeColumn<LineTotal>("Waiting", (line) => line.waiting),
        timeColumn<LineTotal>("With calls", (line) => line.withCalls),
      ]
    : []),
  ...(has("operation") ? [timeColumn<LineTotal>("On the GPU", (line) => line.gpu)] : []),
];

export const LINE_NOTE = has("sample")
  ? "A line's time is summed over all threads, and includes the libraries that it calls. " +
    "Waiting is the part in which the thread was not running. " +
    "With calls adds the time of your own functions that it calls."
  : "";

export function Lines() {
  const forEach = useComputed(() =>
    eachOf(lineTotals.value.filter((line) => line.running + line.waiting + line.gpu > 0)),
  );
  const columns: Column<LineTotal>[] = [
    lineColumn("Line", (total) => total.line),
    ...LINE_FIGURES,
    { title: "Source", value: (total) => layout.lines[total.line].text, look: "code" },
  ];
  const initially = `-${LINE_FIGURES[0].title}`;
  return <Table columns={columns} forEach={forEach.value} initially={initially} note={LINE_NOTE} />;
}

export function Names({ kind, noun }: { kind: Kind; noun: string }) {
  const forEach = useComputed(() => eachOf(totalsByName(kind, scope.value)));
  const columns: Column<NameTotal>[] = [
    {
      title: noun,
      value: ({ label }) => label.name,
      cell: ({ label }) => (
        <Button link press={() => showMatches(nameQuery(label))}>
          <Swatch label={label} /> {label.name}
        </Button>
      ),
      look: "name",
    },
    { title: "Count", value: ({ count }) => count, cell: (t) => number(t.count), look: "figure" },
    timeColumn("Total", ({ total }) => total),
    timeColumn("Median", ({ median }) => median),
    timeColumn("Longest", ({ longest }) => longest),
  ];
  if (kind === "task") columns.splice(1, 0, { title: "Ran on", value: (t) => t.worker ?? "" });
  if (kind === "operation") columns.push(lineColumn("Longest launched by", ({ line }) => line));
  const note = "The total counts only the time within the stretch that the timeline shows.";
  return <Table columns={columns} forEach={forEach.value} initially="-Total" note={note} />;
}

/** Without a search, the list has these kinds of event. */
const WORK: Kind[] = ["task", "operation", "transfer", "region"];

export function Events() {
  const forEach = useComputed(() => {
    const [found, range] = [matches.value, scope.value];
    const rows = layout.rows.filter(
      ({ kind, side }) => side === range.side && (found ? found.has(kind) : WORK.includes(kind)),
    );
    return (visit: (event: Event) => void) => {
      for (const row of rows) {
        const mask = found?.get(row.kind);
        const lane = laneOf(row);
        const [first, end] = within(row, range);
        for (let i = first; i < end; i++) if (!mask || mask[i]) visit({ lane, row, i });
      }
    };
  });
  if (!matches.value && !WORK.some(has)) return <p class="note">Search to list events here.</p>;
  const columns: Column<Event>[] = [
    {
      title: "Event",
      value: (event) => labelOf(event).name,
      cell: (event) => (
        <Button link press={() => select(event)}>
          <Swatch label={labelOf(event)} /> {titleOf(event)}
        </Button>
      ),
      look: "name",
    },
    timeColumn("Duration", lengthOf),
    {
      title: "Start",
      value: startOf,
      cell: (event) => instant(startOf(event), spanOf(scope.value) / 1000, scope.value.to),
      look: "figure",
    },
    { title: "Lane", value: ({ lane }) => lane.index, cell: ({ lane }) => lane.name, look: "name" },
  ];
  const kinds = matches.value ? [...matches.value.keys()] : WORK;
  if (kinds.some(hasLines)) columns.push(lineColumn("Line", lineOf));
  if (hasColumn("task", "error")) columns.push({ title: "Error", value: (e) => errorOf(e) ?? "" });
  const selected = selection.value;
  return (
    <Table
      columns={columns}
      forEach={forEach.value}
      initially="-Duration"
      isCurrent={(event) => isSame(event, selected)}
    />
  );
}
