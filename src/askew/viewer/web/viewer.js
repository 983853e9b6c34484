// The controls. Users' text enters the page only as text nodes.

const $ = (id) => document.getElementById(id);
const number = (value, digits = 0) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

const map = L.map("map", {
  crs: L.CRS.Simple,
  zoomSnap: 0.25,
  minZoom: -16,
  maxZoom: 4,
  attributionControl: false,
  fadeAnimation: false,
}).setView([0, 0], 0);
const outlines = new Outlines({ padding: 0.25 }).addTo(map);
const popup = L.popup({ autoPan: false, closeOnClick: false, maxWidth: 240, offset: [0, 2] });
const state = { index: 0, scene: null, marks: new Marks(0), imagery: null, selected: null };

function addSwitch(parent, title, style) {
  const box = element("input", { type: "checkbox", checked: true, oninput: refresh });
  const [sample, count] = [element("canvas", { width: 52, height: 32 }), element("output")];
  const context = sample.getContext("2d");
  context.scale(2, 2);
  setPen(context, style, 1.75);
  trace(context, [2, 2, 24, 2, 24, 14, 2, 14], 0, 1, 0, 0, style.crossed);
  context.stroke();
  const row = element("label");
  row.append(box, sample, element("span", { textContent: title }), count);
  $(parent).append(row);
  return { row, box, count };
}

const groupSwitches = SETTINGS.styles.map((s) => addSwitch("verdicts", s.title, s));
const classSwitches = SETTINGS.classes.map((style) => addSwitch("classes", style.name, style));

function refresh() {
  const { marks, scene } = state;
  const on = (switches) => switches.map(({ box }) => box.checked);
  const groupsOn = on(groupSwitches).map((chosen) => chosen || !scene?.judged);
  const counts = marks.filter($("score").valueAsNumber, on(classSwitches), groupsOn);
  classSwitches.forEach(({ count }, i) => (count.value = number(counts.classes[i])));
  groupSwitches.forEach(({ count }, i) => (count.value = number(counts.groups[i])));
  $("threshold").value = number($("score").valueAsNumber, 2);
  const total = marks.shown.length;
  $("save").textContent = `Save ${number(total)} box${total === 1 ? "" : "es"} as GeoJSON`;
  $("save").disabled = !total;
  $("mistake").disabled = !marks.shown.some(isMistake);
  select(marks.shown.includes(state.selected) ? state.selected : null);
}

const isMistake = (mark) => [ALARM, MISS].includes(state.marks.groups[mark]);

function describe(mark) {
  const { marks, scene } = state;
  const [score, role] = [marks.get(mark, SCORE), marks.get(mark, KIND)];
  const size = [LENGTH, WIDTH].map((column) => number(marks.get(mark, column), 1)).join(" × ");
  const lines = [
    SETTINGS.classes[marks.get(mark, LABEL)].name,
    marks.isDetection(mark) ? `Score ${number(score, 2)}` : "True label",
    `${size} ${scene.mapped ? "m" : "px"}`,
    `Bearing ${number(marks.get(mark, BEARING))}° from ${scene.mapped ? "north" : "the top"}`,
  ];
  if (role < ROLE.DETECTION) {
    const verdict = { [HIT]: "Hit", [ALARM]: "False alarm", [OTHER]: "Not scored" };
    lines.push(`${verdict[marks.groups[mark]]}: ${SETTINGS.meanings[role]}`);
  } else if (role === ROLE.DIFFICULT) lines.push("Marked difficult, so not scored");
  else if (role === ROLE.OBJECT) {
    const found = score < 0 ? "no box fits it" : `found at score ${number(score, 2)}`;
    lines.push(marks.groups[mark] === MISS ? `Miss: ${found}` : `Was ${found}`);
  }
  const content = element("div");
  content.append(...lines.map((textContent) => element("div", { textContent })));
  return content;
}

const boundsOf = (mark) => L.latLngBounds(state.marks.corners(mark).map(toMap));

function select(mark, place) {
  state.selected = mark;
  outlines.show(state.marks, mark);
  if (mark === null) return popup.close();
  popup.setContent(describe(mark));
  if (place) popup.setLatLng(place).openOn(map);
}

// False alarms come first, the surest first, and then the misses.
function stepToMistake(step) {
  const mistakes = state.marks.shown.filter(isMistake);
  if (!mistakes.length) return;
  const now = mistakes.indexOf(state.selected);
  const mark = mistakes.at((now < 0 && step < 0 ? -1 : now + step) % mistakes.length);
  const bounds = boundsOf(mark);
  map.fitBounds(bounds.pad(0.8), { maxZoom: 1.5, paddingTopLeft: [0, 110], animate: false });
  select(mark, [bounds.getNorth(), bounds.getCenter().lng]);
}

function layOut(index, scene) {
  const bounds = L.latLngBounds(toMap([0, 0]), toMap([scene.width, scene.height]));
  map.setMinZoom(-16).fitBounds(bounds, { maxZoom: 2, animate: false });
  map.setMinZoom(map.getZoom() - 1);
  const zooms = { minZoom: -16, minNativeZoom: -scene.top, maxNativeZoom: -scene.finest };
  const options = { index, scene, bounds, tileSize: SETTINGS.tile, updateWhenZooming: false };
  state.imagery = new Imagery({ ...zooms, ...options }).addTo(map);
  const shrunk = scene.finest ? `, shown at 1/${2 ** scene.finest}` : "";
  $("about").textContent = `${number(scene.width)} × ${number(scene.height)} px${shrunk}`;
}

async function turnTo(index) {
  if (index < 0 || index >= SETTINGS.scenes.length) return;
  state.imagery?.remove();
  Object.assign(state, { index, marks: new Marks(0), selected: null });
  const turn = (state.turn = {});
  document.title = `${($("name").textContent = SETTINGS.scenes[index])} · askew`;
  $("scenes").selectedIndex = index;
  $("previous").disabled = index === 0;
  $("next").disabled = index === SETTINGS.scenes.length - 1;
  $("about").textContent = "Loading…";
  refresh();
  const scene = await (await load(`${index}/scene.json`)).json();
  if (turn !== state.turn) return;
  if (scene.error) throw new Error(scene.error);
  const pending = load(`${index}/marks.gz`);
  layOut(index, (state.scene = scene));
  const marks = new Marks(await (await pending).arrayBuffer());
  if (turn !== state.turn) return;
  state.marks = marks;
  const present = new Set(marks.rows.filter((_, i) => i % ROW === LABEL));
  classSwitches.forEach(({ row }, label) => {
    row.hidden = !present.has(label);
    row.querySelector("canvas").hidden = scene.judged;
  });
  $("scoring").hidden = !scene.detected;
  $("judging").hidden = !scene.judged;
  $("classing").hidden = $("save").hidden = !marks.count;
  if (!marks.count) $("about").append(". No boxes.");
  refresh();
}

async function save() {
  const { marks, index } = state;
  const changes = marks.shown.map((mark) => {
    const verdict = marks.verdict(mark);
    return [mark, { ...(marks.isDetection(mark) || { score: null }), ...(verdict && { verdict }) }];
  });
  const all = await (await load(`${index}/features.gz`)).json();
  changes.forEach(([mark, change]) => Object.assign(all[mark].properties, change));
  const features = changes.map(([mark]) => all[mark]);
  const file = new Blob([JSON.stringify({ type: "FeatureCollection", features })]);
  const download = `${SETTINGS.scenes[index]}-shown.geojson`;
  const link = element("a", { href: URL.createObjectURL(file), download });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const reporting = (work) => (...args) =>
  work(...args).catch((error) => ($("about").textContent = error.message));
const turnBy = reporting((step) => turnTo(state.index + step));

function setClasses(checked) {
  classSwitches.forEach(({ box }) => (box.checked = checked));
  refresh();
}

map.on("click", ({ latlng }) => {
  select(state.marks.at(latlng.lng, -latlng.lat, 4 / 2 ** map.getZoom()), latlng);
});
map.on("zoomend", () => $("map").classList.toggle("close", map.getZoom() >= 2));
popup.on("remove", () => outlines.show(state.marks, (state.selected = null)));
$("score").oninput = refresh;
$("all").onclick = () => setClasses(true);
$("none").onclick = () => setClasses(false);
$("mistake").onclick = () => stepToMistake(1);
$("previous").onclick = () => turnBy(-1);
$("next").onclick = () => turnBy(1);
$("scenes").onchange = reporting(() => turnTo($("scenes").selectedIndex));
$("save").onclick = reporting(save);
document.onkeydown = (event) => {
  const keys = { n: [stepToMistake, 1], p: [stepToMistake, -1], "]": [turnBy, 1], "[": [turnBy, -1] };
  const [action, step] = keys[event.key.toLowerCase()] ?? [];
  if (!action || event.metaKey || (event.ctrlKey && !event.altKey)) return;
  event.preventDefault();
  action(step);
};

for (const name of SETTINGS.scenes) $("scenes").add(new Option(name));
$("paging").hidden = SETTINGS.scenes.length < 2;
$("name").hidden = SETTINGS.scenes.length > 1;
$("score").value = SETTINGS.score;
groupSwitches[OTHER].box.checked = false;
$("judging").hidden = true;
turnBy(0);
