// The server writes instants. Here they become the viewer's own time of day, or an age.

import { setText } from "./morph.js";

const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DATE_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

function age(date) {
  const seconds = Math.max(0, (Date.now() - date) / 1000);
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.floor(seconds)} s`;
}

const STYLES = {
  ago: (date) => `${age(date)} ago`,
  since: age,
  clock: (date) => (date.toDateString() === new Date().toDateString() ? TIME : DATE_AND_TIME).format(date),
};

export function tellTimes(root, selector = "[data-as]") {
  for (const element of root.querySelectorAll(selector)) {
    const date = new Date(element.getAttribute("datetime"));
    setText(element.firstChild, STYLES[element.dataset.as](date));
    if (element.localName === "time" && !element.title) element.title = DATE_AND_TIME.format(date);
  }
}
