// The frame around the views. It takes values off the screen as soon as it can no longer vouch for them.
//
// A view says what to ask of /api (`status`) and of one other address (`data`). It draws the first with `tools` and
// `draw`, about once a second, and the second with `drawData`.
import { assetView } from "./asset.js";
import { byId, element, fill, search } from "./dom.js";
import { eventView } from "./event.js";
import { Feed } from "./feed.js";
import { fleetView } from "./fleet.js";
import { showPointer } from "./panels.js";
import { currentQuery, go, restoreScroll, startRouting } from "./route.js";
import { timelineView } from "./timeline.js";
import { count, counted, momentOf } from "./words.js";

const POLL_MS = 1000;

const status = new Feed(() => draw(true));
const data = new Feed(() => draw(true));
let query, view;
let doubts = ""; // what could not be vouched for at the last drawing
let drawnData = [];
let typing = false; // the present entry of the history was made by the search box

function viewOf(query) {
  if (query.event) return eventView;
  if (query.view === "events") return timelineView;
  return query.asset ? assetView : fleetView;
}

function arrive() {
  const before = { view, subject: query?.event ?? query?.asset };
  query = currentQuery();
  view = viewOf(query);
  typing = false;
  if (view !== before.view || (query.event ?? query.asset) !== before.subject) {
    data.answer = null;
    status.answer &&= { ...status.answer, monitors: [], kept: [], stale: true };
    fill(byId("now"), []);
  }
  document.body.dataset.view = view.name;
  for (const tab of byId("views").children) tab.ariaCurrent = tab.dataset.view === view.name ? "page" : null;
  const box = byId("search");
  box.hidden = !view.searchFor;
  box.placeholder = box.ariaLabel = view.searchFor ?? "";
  if (box.value !== (query.q ?? "")) box.value = query.q ?? "";

  const { address, every } = view.data?.(query) ?? {};
  status.follow(() => `api?${search(view.status(query))}`, POLL_MS);
  data.follow(address && (() => address), every);
  draw(true);
}

function draw(answered) {
  const { answer, silent, lost } = status;
  const now = `${silent} ${lost} ${[...(answer?.monitors ?? []), ...(answer?.kept ?? [])].map((each) => status.hasLapsed(each))}`;
  if (now === doubts && !answered) return;
  doubts = now;

  drawFrame();
  const ready = answer && !answer.stale;
  fill(byId("tools"), view.tools && ready ? view.tools(query, status) : []);
  fill(byId("now"), view.draw && ready ? view.draw(query, status) : []);
  if (drawnData[0] !== data.answer || drawnData[1] !== silent) {
    drawnData = [data.answer, silent];
    fill(byId("past"), data.answer ? view.drawData(query, status, data) : []);
    showPointer();
  }
  if (ready && (data.answer || !view.data)) restoreScroll();
}

function drawFrame() {
  const { answer, silent, lost } = status;
  const trouble = answer && !silent ? answer.counts.alert + answer.counts.bad : 0;
  const title = [lost && "No answer", view.title(query, data.answer), "plantwatch"].filter(Boolean).join(" · ");
  document.title = (trouble && view !== eventView ? `(${count(trouble)}) ` : "") + title;
  fill(byId("notices"), notices());
  if (!answer) return;
  fill(byId("about"), [new Text(`${answer.config} · ${counted(answer.assets, "asset")}`)]);
  fill(byId("clock"), [new Text(`${momentOf(answer.time)}${answer.speed > 1 ? ` · clock at ${answer.speed}×` : ""}`)]);
  fill(byId("links"), answer.links.map((link) => linkChip(link, silent)));
}

function notices() {
  const { answer, silent, lost } = status;
  const notice = (state, head, text) => element("p", `notice ${state}`, element("b", "", head), ` ${text}`);
  const since = answer ? ` since ${momentOf(answer.time)}` : "";
  if (lost) return [notice("bad", `No answer from plantwatch${since}.`, "Values are hidden until it answers. Check that it is running.")];
  const refusal = status.refusal ?? data.refusal;
  const found = refusal ? [notice("uncertain", "Nothing to show at this address:", refusal)] : [];
  if (silent || !answer) return found;
  const troubled = answer.links.filter((link) => link.detail);
  for (const link of troubled.slice(0, 5)) {
    const head = `${link.kind === "source" ? "Source" : "Sink"} ${link.name}${link.up ? "" : " is down"}:`;
    found.push(notice(link.up ? "uncertain" : "bad", head, link.detail));
  }
  if (troubled.length > 5) found.push(notice("bad", `${troubled.length - 5} more links`, "need attention."));
  if (answer.reload_error) found.push(notice("uncertain", "The changed files were refused, so the old ones still run:", answer.reload_error));
  return found;
}

function linkChip(link, silent) {
  const note = silent ? "unknown" : link.up ? link.kind : `${link.kind} down`;
  const waiting = link.backlog && !link.up && !silent ? `, ${count(link.backlog)} waiting` : "";
  return element("li", silent ? "lapsed" : link.up ? "good" : "bad", element("i", "dot"), link.name, element("small", "", note + waiting));
}

// One search is one step of the history, however many letters it has.
byId("search").oninput = (event) => {
  go(`?${search({ ...query, q: event.target.value, page: null, after: null })}`, { replace: typing });
  typing = true;
};
document.addEventListener("visibilitychange", () => draw(false));
setInterval(() => draw(false), 200);
startRouting(arrive);
