import type { ComponentChildren } from "preact";
import * as actions from "../actions";
import { navigate } from "../address";
import { baseName, framesOf, lineOf } from "../data/code";
import { valueAt } from "../data/columns";
import { errorOf, factsOf, isCritical, titleOf } from "../data/describe";
import { type Event, labelOf, referredTo, referringTo } from "../data/events";
import { tasksAfter, tasksBefore } from "../data/graph";
import { type Frame, layout, NONE } from "../data/layout";
import { nameQuery } from "../data/search";
import { number } from "../format";
import { selection } from "../state";
import { groupTitleOf } from "../timeline/geometry";
import { Swatch } from "../timeline/Legend";
import { Button } from "./Button";

const MAX_LINKS = 30;

function Fact({ label, children }: { label: string; children: ComponentChildren }) {
  return (
    <>
      <dt>{label}</dt>
      <dd>{children}</dd>
    </>
  );
}

function follow(event: Event): void {
  navigate(() => actions.select(event));
  // The link is about to be replaced, and the keyboard's focus would be lost with it.
  document.getElementById("details")?.focus({ preventScroll: true });
}

function Links({ label, events }: { label: string; events: (Event | undefined)[] }) {
  const found = events.filter((event) => event !== undefined);
  if (!found.length) return null;
  return (
    <Fact label={label}>
      {found.slice(0, MAX_LINKS).map((event) => (
        <Button key={event.i} link press={() => follow(event)}>
          {titleOf(event)}
        </Button>
      ))}
      {found.length > MAX_LINKS && `and ${number(found.length - MAX_LINKS)} more`}
    </Fact>
  );
}

function Relatives({ event }: { event: Event }) {
  const call = () => [referredTo(event, "call")];
  const task = () => [referredTo(event, "task")];
  const lists: Record<string, Record<string, () => (Event | undefined)[]> | undefined> = {
    task: {
      "Waited for": () => tasksBefore(event),
      "Needed by": () => tasksAfter(event),
      "On the GPU": () => referringTo(event, "operation"),
    },
    operation: { Call: call, Task: task },
    call: { Task: task, "On the GPU": () => referringTo(event, "operation") },
    idle: { "Host's call": call },
  };
  return Object.entries(lists[event.row.kind] ?? {}).map(([label, find]) => (
    <Links key={label} label={label} events={find()} />
  ));
}

export function LineLink({ line }: { line: number }) {
  return (
    <Button link press={() => actions.showLine(line)}>
      {layout.lines[line].place}
    </Button>
  );
}

export const placeOf = ({ file, number }: Frame) => (file ? `${baseName(file)}:${number}` : "");

function Stack({ stack }: { stack: number }) {
  return (
    <details>
      <summary>Stack, innermost first</summary>
      <ol>
        {framesOf(stack).map((frame, depth) => (
          <li key={depth} title={frame.file}>
            {frame.function} {frame.line === NONE ? placeOf(frame) : <LineLink line={frame.line} />}
          </li>
        ))}
      </ol>
    </details>
  );
}

function Description({ event }: { event: Event }) {
  const [label, line, error] = [labelOf(event), lineOf(event), errorOf(event)];
  const stack = valueAt(event.row.kind, "stack", event.i);
  return (
    <>
      <div class="controls">
        <h2>
          <Swatch label={label} /> {titleOf(event)}
        </h2>
        <Button label="Close the details" press={actions.dismiss}>
          ×
        </Button>
      </div>
      {error !== undefined && <p class="error">Failed: {error}</p>}
      {label.kind !== "operation" && label.about && <p>{label.about}</p>}
      <div class="controls">
        <Button label="Previous in the lane" press={() => actions.stepAlongLane(-1)}>
          ‹
        </Button>
        <Button label="Next in the lane" press={() => actions.stepAlongLane(1)}>
          ›
        </Button>
        <Button press={actions.zoomToSelection}>Zoom to it</Button>
        <Button press={() => actions.showMatches(nameQuery(label))}>Find all</Button>
      </div>
      <dl>
        {factsOf(event).map(([name, value]) => (
          <Fact key={name} label={name}>
            {value}
          </Fact>
        ))}
        <Fact label="Lane">
          {event.lane.name} <span class="note">in {groupTitleOf(event.lane)}</span>
        </Fact>
        {isCritical(event) && <Fact label="Critical path">yes</Fact>}
        {line !== NONE && (
          <Fact label={label.kind === "task" ? "Submitted at" : "Line"}>
            <LineLink line={line} /> <code>{layout.lines[line].text}</code>
          </Fact>
        )}
        <Relatives event={event} />
      </dl>
      {label.kind === "operation" && label.about && (
        <details>
          <summary>Full name</summary>
          <code>{label.about}</code>
        </details>
      )}
      {stack !== undefined && <Stack stack={stack} />}
    </>
  );
}

/** Describes the selected event, and links to those that are related to it. */
export function Details() {
  return (
    <section id="details" aria-label="Details" aria-live="polite" tabIndex={-1}>
      {selection.value && <Description event={selection.value} />}
    </section>
  );
}
