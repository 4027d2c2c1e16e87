/** The keyboard's shortcuts. The help is made from the same list. */

import * as actions from "./actions";
import { isHelpOpen } from "./state";
import { pan, zoom } from "./view";

const PAN_SHARE = 0.15;

interface Shortcut {
  about: string;
  keys: Record<string, () => void>;
}

export const SHORTCUTS: Shortcut[] = [
  {
    about: "Select the previous or next event in the lane",
    keys: { "←": () => actions.stepAlongLane(-1), "→": () => actions.stepAlongLane(1) },
  },
  {
    about: "Select an event in the lane above or below",
    keys: { "↑": () => actions.stepAcrossLanes(-1), "↓": () => actions.stepAcrossLanes(1) },
  },
  {
    about: "Step along the critical path",
    keys: {
      "[": () => actions.stepAlongCriticalPath(-1),
      "]": () => actions.stepAlongCriticalPath(1),
    },
  },
  {
    about: "Zoom in, on the selection if there is one",
    keys: { "+": () => zoom(0.5), "=": () => zoom(0.5), w: () => zoom(0.5) },
  },
  { about: "Zoom out", keys: { "-": () => zoom(2), s: () => zoom(2) } },
  { about: "Pan", keys: { a: () => pan(-PAN_SHARE), d: () => pan(PAN_SHARE) } },
  { about: "Zoom to the selection", keys: { f: actions.zoomToSelection } },
  { about: "Show the whole run", keys: { "0": actions.showWholeRun } },
  { about: "Search", keys: { "/": () => document.getElementById("search")?.focus() } },
  {
    about: "Select the previous or next match",
    keys: { p: () => actions.stepThroughMatches(-1), n: () => actions.stepThroughMatches(1) },
  },
  { about: "Clear the selection, and then the search", keys: { Escape: actions.dismiss } },
  { about: "Show this help", keys: { "?": () => (isHelpOpen.value = true) } },
];

const ACTIONS = new Map(SHORTCUTS.flatMap((shortcut) => Object.entries(shortcut.keys)));
const ARROWS: Record<string, string | undefined> = {
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
};

export function onKeyDown(event: KeyboardEvent): void {
  const target = event.target as HTMLElement;
  // Some keyboards type "[" with AltGr, which is reported as Ctrl and Alt together.
  const hasModifier = event.metaKey || event.ctrlKey !== event.altKey;
  if (hasModifier || event.defaultPrevented || target.closest("#search, select, dialog")) return;
  const arrow = ARROWS[event.key];
  if (arrow && target.closest("#tables")) return; // There the arrows scroll.
  const action = ACTIONS.get(arrow ?? event.key) ?? ACTIONS.get(event.key.toLowerCase());
  if (!action) return;
  event.preventDefault();
  action();
}
