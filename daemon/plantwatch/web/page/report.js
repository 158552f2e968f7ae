// The events of a replay, in a file that holds all that it needs.
import { byId, element, fill, link } from "./dom.js";
import { explanation } from "./event.js";
import { currentQuery, restoreScroll, startRouting } from "./route.js";
import { eventList } from "./timeline.js";

const LASTING = "to the end";

const report = JSON.parse(byId("report").textContent);

byId("about").textContent = report.about;
startRouting(() => {
  const chosen = report.events.find((each) => each.event.id === currentQuery().event);
  const list = [eventList(report.events.map((each) => each.event), LASTING), element("p", "remarks", report.note)];
  fill(byId("past"), []);
  fill(byId("past"), chosen ? explanation(chosen, LASTING, [link("chip", {}, "All events")]) : list);
  restoreScroll();
});
