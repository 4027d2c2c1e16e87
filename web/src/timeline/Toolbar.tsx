import { showWholeRun, stepAlongCriticalPath } from "../actions";
import { whole } from "../data/events";
import { criticalTasks } from "../data/graph";
import { duration, instant } from "../format";
import { Button } from "../panels/Button";
import { Enlarge } from "../panels/Enlarge";
import { view } from "../state";
import { spanOf, zoom } from "../view";

function Position() {
  const { from, to } = view.value;
  const span = to - from;
  const percent = (time: number) => `${(100 * time) / spanOf(whole)}%`;
  return (
    <output id="range" aria-live="off" data-from={from} data-to={to}>
      <span class="position" aria-hidden="true">
        <i style={{ left: percent(from - whole.from), width: percent(span) }} />
      </span>
      {duration(span)} from {instant(from, span / 100, to)}
    </output>
  );
}

export function Toolbar() {
  return (
    <div class="controls">
      <Button label="Zoom in" press={() => zoom(0.5)}>
        +
      </Button>
      <Button label="Zoom out" press={() => zoom(2)}>
        −
      </Button>
      <Button press={showWholeRun}>Whole run</Button>
      {criticalTasks().length > 0 && (
        <span class="stepper">
          <Button label="Previous on the critical path" press={() => stepAlongCriticalPath(-1)}>
            ‹
          </Button>
          Critical path
          <Button label="Next on the critical path" press={() => stepAlongCriticalPath(1)}>
            ›
          </Button>
        </span>
      )}
      <Position />
      <Enlarge part="timeline" />
    </div>
  );
}
