"use strict";
// All text is inserted as text nodes, so a file name is never parsed as HTML.
const getElement = id => document.getElementById(id);
const {moments, isCut} = JSON.parse(getElement("album").textContent);
const dialog = getElement("moment");
let sortedMoments = [...moments];
let activeMoment = null;

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// State: each moment has a `selectedIndex` and a `kept` flag. Changes persist in localStorage.

function restoreState(moment, index) {
  const pickIndex = moment.shots.findIndex(shot => shot.pick);
  const initialState = {selectedIndex: Math.max(pickIndex, 0), kept: pickIndex >= 0};
  const key = `ccnf ${moment.shots[0].id} ${pickIndex}`;
  Object.assign(moment, initialState, {initialState, index, key});
  try {
    const stored = JSON.parse(localStorage.getItem(moment.key));
    const selectedIndex = moment.shots.findIndex(shot => shot.id === stored?.id);
    if (selectedIndex >= 0) Object.assign(moment, {selectedIndex, kept: stored.kept});
  } catch {
    // If localStorage is unavailable, the state is held in memory only.
  }
}

const getPick = moment => moment.shots[moment.selectedIndex];
const isChanged = moment =>
  moment.selectedIndex !== moment.initialState.selectedIndex || moment.kept !== moment.initialState.kept;

function updateState(moment, state) {
  Object.assign(moment, state);
  try {
    if (isChanged(moment)) {
      localStorage.setItem(moment.key, JSON.stringify({id: getPick(moment).id, kept: moment.kept}));
    } else {
      localStorage.removeItem(moment.key);
    }
  } catch {
    onbeforeunload = event => event.preventDefault();
  }
  const hadFocus = moment.card.contains(document.activeElement);
  renderCard(moment);
  if (hadFocus) focusCard(moment);
  if (dialog.open) renderMoment();
  getElement("saved").hidden = true;
  renderSummary();
}

const selectFrame = (moment, selectedIndex) => updateState(moment, {selectedIndex, kept: true});
const toggleKept = moment => updateState(moment, {kept: !moment.kept});

function savePicks() {
  const toShotReference = moment => ({image: getPick(moment).name.toWellFormed(), id: getPick(moment).id});
  const keep = moments.filter(moment => moment.kept).map(toShotReference);
  const drop = moments.filter(moment => !moment.kept).map(toShotReference);
  const file = new Blob([JSON.stringify({keep, drop}, null, 1)], {type: "application/json"});
  createElement("a", {href: URL.createObjectURL(file), download: "picks.json"}).click();
  const top = isCut && keep.length ? ` --top ${keep.length}` : "";
  getElement("command").textContent = `ccnf rank CARD --picks picks.json${top} --copy keepers`;
  getElement("saved").hidden = false;
  scrollTo(0, 0);
}

// The grid of picks.

function renderSummary() {
  const photoCount = moments.reduce((sum, moment) => sum + moment.shots.length, 0);
  const keptCount = moments.filter(moment => moment.kept).length;
  const changedCount = moments.filter(isChanged).length;
  const text = `${formatCount(keptCount, "pick")} from ${formatCount(photoCount, "photo")}`;
  getElement("summary").textContent = changedCount ? `${text} · ${changedCount} changed` : text;
  getElement("reset").disabled = !changedCount;
}

function createThumbnailButton(shot, label, onclick) {
  const image = createElement("img", {alt: "", src: shot.thumbnail});
  return createElement("button", {className: "picture", ariaLabel: label, onclick}, image);
}

function createCaption(shot, badge, reason, ...extraChildren) {
  const {score, std, faces} = shot.group;
  const smile = score === null ? "no face" : `smile ${score.toFixed(1)} ± ${std.toFixed(1)}`;
  const name = shot.time === null ? shot.name : `${shot.name} at ${shot.time.toFixed(1)} s`;
  const createLine = (className, ...parts) => createElement("div", {className}, ...parts);
  return createElement("figcaption", {},
    createLine("line",
      createElement("span", {className: "badge"}, badge),
      createElement("span", {}, smile),
      faces && createElement("span", {className: "quiet"}, formatCount(faces, "face"))),
    createLine("line", createElement("span", {className: shot.spoiled ? "fault" : ""}, reason), ...extraChildren),
    createLine("line quiet", createElement("a", {href: shot.link, target: "_blank", rel: "noreferrer"}, name)));
}

function renderCard(moment) {
  const shot = getPick(moment);
  let reason = shot.reason;
  if (moment.selectedIndex !== moment.initialState.selectedIndex) {
    reason = shot.spoiled ? `your pick: ${reason}` : "your pick";
  }
  if (!moment.kept) reason = "dropped";
  const frameCountLabel = moment.shots.length > 1 &&
    createElement("span", {className: "quiet"}, `${moment.shots.length} frames`);
  const button = createElement("button", {className: "toggle", onclick: () => toggleKept(moment)},
    moment.kept ? "Drop" : "Keep");
  moment.card.className = moment.kept ? "card" : "card dropped";
  moment.card.replaceChildren(
    createThumbnailButton(shot, `Open the moment of ${shot.name}`, () => openMoment(moment)),
    createCaption(shot, `No. ${moment.index + 1}`, reason, frameCountLabel, button));
}

const focusCard = moment => moment?.card.querySelector(".picture").focus();

const collator = new Intl.Collator(undefined, {numeric: true});
const COMPARATORS = {
  rank: () => 0,
  time: (a, b) => a.number - b.number,
  least: (a, b) => (getPick(b).group.least_intensity ?? -1e9) - (getPick(a).group.least_intensity ?? -1e9),
  faces: (a, b) => getPick(b).group.faces - getPick(a).group.faces,
  shut: (a, b) => getPick(a).group.eyes_shut - getPick(b).group.eyes_shut,
  name: (a, b) => collator.compare(getPick(a).name, getPick(b).name),
};

function sortCards() {
  sortedMoments = moments.toSorted(COMPARATORS[getElement("order").value]);
  getElement("cards").append(...sortedMoments.map(moment => moment.card));
}

function handleGridKey(event) {
  const index = sortedMoments.findIndex(moment => moment.card.contains(event.target));
  const columnCount = getComputedStyle(getElement("cards")).gridTemplateColumns.split(" ").length;
  const step = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount}[event.key];
  if (step) focusCard(sortedMoments[index < 0 ? 0 : index + step]);
  else if (event.key.toLowerCase() === "x" && index >= 0) toggleKept(sortedMoments[index]);
  else return;
  event.preventDefault();
}

// The dialog that shows one moment's frames and close-ups.

function openMoment(moment) {
  if (!moment) return;
  activeMoment = moment;
  renderMoment();
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

const openNeighbour = step => openMoment(sortedMoments[sortedMoments.indexOf(activeMoment) + step]);
const getPickedClass = frameIndex =>
  activeMoment.kept && frameIndex === activeMoment.selectedIndex ? " picked" : "";

function createFrameCard(shot, frameIndex) {
  const badge = getPickedClass(frameIndex) ? `✓ Frame ${frameIndex + 1}` : `Frame ${frameIndex + 1}`;
  return createElement("figure", {className: "card" + getPickedClass(frameIndex)},
    createThumbnailButton(shot, `Pick frame ${frameIndex + 1}`, () => selectFrame(activeMoment, frameIndex)),
    createCaption(shot, badge, shot.reason));
}

function createCloseUp(person, shot, frameIndex) {
  const index = shot.faces.findIndex(face => face.person === person);
  const face = shot.faces[index];
  const image = createElement("span", {className: "close-up"}, !face && "not seen");
  if (face) {
    const count = shot.faces.length;
    image.style.backgroundImage = `url(${shot.closeUps})`;
    image.style.backgroundSize = `${100 * count}% 100%`;
    image.style.backgroundPositionX = `${100 * index / Math.max(1, count - 1)}%`;
  }
  const className = "face" + getPickedClass(frameIndex) + (face?.shut ? " shut" : "");
  return createElement("button", {className, tabIndex: -1, onclick: () => selectFrame(activeMoment, frameIndex)},
    image,
    createElement("span", {className: "badge"}, `${frameIndex + 1}`),
    face && ` smile ${face.smile.toFixed(1)}`,
    face?.shut && createElement("div", {className: "fault"}, "eyes shut"));
}

function renderMoment() {
  const {shots, kept} = activeMoment;
  const people = new Set(shots.flatMap(shot => shot.faces.map(face => face.person)));
  const createStrip = person => createElement("section", {},
    createElement("h3", {}, `Person ${person + 1}`),
    createElement("div", {className: "strip"},
      ...shots.map((shot, frameIndex) => createCloseUp(person, shot, frameIndex))));
  getElement("heading").textContent = `No. ${activeMoment.index + 1}${kept ? "" : ", dropped"}`;
  getElement("drop").textContent = kept ? "Drop" : "Keep";
  getElement("frames").replaceChildren(...shots.map(createFrameCard));
  getElement("people").replaceChildren(...[...people].sort((a, b) => a - b).map(createStrip));
}

function handleMomentKey(event) {
  const {key} = event;
  const {selectedIndex} = activeMoment;
  const frameIndex =
    {ArrowLeft: selectedIndex - 1, ArrowRight: selectedIndex + 1}[key] ?? parseInt(key) - 1;
  if (activeMoment.shots[frameIndex]) selectFrame(activeMoment, frameIndex);
  else if (key === "ArrowUp") openNeighbour(-1);
  else if (key === "ArrowDown") openNeighbour(1);
  else if (key.toLowerCase() === "x") toggleKept(activeMoment);
  else return;
  event.preventDefault();
}

moments.forEach((moment, index) => {
  restoreState(moment, index);
  moment.card = createElement("figure", {});
  renderCard(moment);
});
sortCards();
renderSummary();

getElement("order").onchange = sortCards;
getElement("save").onclick = savePicks;
getElement("reset").onclick = () => {
  if (!confirm("Undo all your changes to the picks?")) return;
  for (const moment of moments.filter(isChanged)) updateState(moment, moment.initialState);
};
getElement("previous").onclick = () => openNeighbour(-1);
getElement("next").onclick = () => openNeighbour(1);
getElement("drop").onclick = () => toggleKept(activeMoment);
getElement("close").onclick = () => dialog.close();
dialog.onclose = () => focusCard(activeMoment);
onkeydown = event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  (dialog.open ? handleMomentKey : handleGridKey)(event);
};
