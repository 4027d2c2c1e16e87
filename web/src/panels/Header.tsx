import { batch, computed } from "@preact/signals";
import { openTab, stepThroughMatches } from "../actions";
import { layout } from "../data/layout";
import { number } from "../format";
import { isHelpOpen, matches, query, theme } from "../state";
import { themeName } from "../timeline/palette";
import { Button } from "./Button";

const matchCount = computed(() => {
  let count = 0;
  for (const mask of matches.value?.values() ?? []) {
    for (let i = 0; i < mask.length; i++) count += mask[i];
  }
  return count;
});

function searchFor(text: string): void {
  batch(() => {
    query.value = text;
    if (text) openTab("events");
  });
}

function onKeyDown(event: KeyboardEvent): void {
  if (event.key === "Enter") stepThroughMatches(event.shiftKey ? -1 : 1);
  if (event.key === "Escape") {
    event.preventDefault(); // The search stays, so that n and p can step through it.
    document.getElementById("canvas")?.focus();
  }
}

function Search() {
  return (
    <search class="controls">
      <input
        id="search"
        type="search"
        aria-label="Search"
        placeholder="Search names, lines and errors"
        autocomplete="off"
        value={query.value}
        onInput={(event) => searchFor(event.currentTarget.value)}
        onKeyDown={onKeyDown}
      />
      {matches.value && (
        <span class="stepper">
          <Button label="Previous match" press={() => stepThroughMatches(-1)}>
            ‹
          </Button>
          <output id="matches">
            {number(matchCount.value)} {matchCount.value === 1 ? "match" : "matches"}
          </output>
          <Button label="Next match" press={() => stepThroughMatches(1)}>
            ›
          </Button>
          <Button press={() => (query.value = "")}>Clear</Button>
        </span>
      )}
    </search>
  );
}

export function Header() {
  const other = themeName.value === "dark" ? "light" : "dark";
  return (
    <header class="controls">
      <h1>
        Stardial <span>{layout.title}</span>
      </h1>
      <Search />
      <Button press={() => (theme.value = other)}>{other === "dark" ? "Dark" : "Light"}</Button>
      <Button press={() => (isHelpOpen.value = true)}>Help</Button>
    </header>
  );
}
