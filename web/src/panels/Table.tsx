/** A table that can be sorted by any column. It shows the first rows of any number of items. */

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { bisect } from "../data/events";
import { duration, number } from "../format";
import { sorting } from "../state";
import { Button } from "./Button";
import { Nothing } from "./Nothing";

const PAGE_LENGTH = 100;

export interface Column<T> {
  title: string;
  /** What the column is sorted by. Figures are sorted with the greatest first, at first. */
  value(item: T): number | string;
  cell?(item: T): ComponentChildren;
  look?: "figure" | "code" | "name";
}

export function timeColumn<T>(title: string, value: (item: T) => number): Column<T> {
  return {
    title,
    value,
    cell: (item) => (value(item) ? duration(value(item)) : ""),
    look: "figure",
  };
}

interface Props<T> {
  columns: Column<T>[];
  /** Calls its argument with each item. The table is sorted again when this function changes. */
  forEach(visit: (item: T) => void): void;
  /** The title of the column that is sorted by at first, with "-" before it if descending. */
  initially: string;
  isCurrent?(item: T): boolean;
  note?: string;
}

/** Return the first items in order, and the number of all items, without sorting them all. */
function firstItems<T>(forEach: Props<T>["forEach"], column: Column<T>, down: boolean, n: number) {
  const first: { item: T; value: number | string }[] = [];
  let total = 0;
  forEach((item) => {
    total++;
    const value = column.value(item);
    const comesBefore = (at: number) => (down ? value > first[at].value : value < first[at].value);
    if (first.length === n && !comesBefore(n - 1)) return;
    first.splice(bisect(0, first.length, comesBefore), 0, { item, value });
    if (first.length > n) first.pop();
  });
  return { items: first.map(({ item }) => item), total };
}

export function Table<T>({ columns, forEach, initially, isCurrent, note }: Props<T>) {
  const [limit, setLimit] = useState(PAGE_LENGTH);
  const find = (order: string) => columns.find(({ title }) => title === order.replace(/^-/, ""));
  const order = find(sorting.value) ? sorting.value : initially;
  const sorted = find(order) ?? columns[0];
  const isDescending = order.startsWith("-");
  const { items, total } = useMemo(
    () => firstItems(forEach, sorted, isDescending, limit),
    [forEach, order, limit],
  );
  if (!total) return <Nothing />;

  function sortBy(column: Column<T>): void {
    const descends = column === sorted ? !isDescending : column.look === "figure";
    sorting.value = (descends ? "-" : "") + column.title;
  }
  const direction = isDescending ? "descending" : "ascending";
  return (
    <>
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th
                key={column.title}
                class={column.look}
                aria-sort={column === sorted ? direction : undefined}
              >
                <button type="button" onClick={() => sortBy(column)}>
                  {column.title}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item, place) => (
            <tr key={place} aria-current={isCurrent?.(item)}>
              {columns.map(({ title, look, value, cell = value }) => (
                <td key={title} class={look}>
                  {cell(item)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <p class="note">
        {total > items.length && (
          <>
            The first {number(items.length)} of {number(total)}.{" "}
            <Button link press={() => setLimit(limit + 4 * PAGE_LENGTH)}>
              Show more
            </Button>
          </>
        )}
        {note}
      </p>
    </>
  );
}
