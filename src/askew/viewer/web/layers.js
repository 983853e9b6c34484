// The map's two layers. A map unit is a scene pixel, so that zoom -n shows the pyramid's level n.

const toMap = ([x, y]) => L.latLng(-y, x);
const SMALLEST_OUTLINE = 4;
const BOXES_A_PATH = 128; // a canvas strokes long paths far more slowly than many short ones

const Imagery = L.GridLayer.extend({
  createTile({ x, y, z }, done) {
    const { index, scene } = this.options;
    const [tile, image] = [document.createElement("div"), new Image()];
    const span = SETTINGS.tile * 2 ** -z;
    image.style.width = `${100 * Math.min(1, scene.width / span - x)}%`;
    image.style.height = `${100 * Math.min(1, scene.height / span - y)}%`;
    image.alt = "";
    image.onload = image.onerror = () => done(null, tile);
    image.src = address(`${index}/${-z}/${x}/${y}.jpg`);
    tile.append(image);
    return tile;
  },
});

function setPen(context, style, width) {
  context.strokeStyle = context.fillStyle = style.colour;
  context.lineWidth = width;
  context.setLineDash(style.dash ?? []);
}

// Adds the quadrilateral that starts at rows[at] to the path, scaled and then shifted.
function trace(context, rows, at, scale, dx, dy, crossed) {
  const visit = (how, i) => context[how](rows[at + i] * scale + dx, rows[at + i + 1] * scale + dy);
  visit("moveTo", 0);
  for (let i = 2; i < 8; i += 2) visit("lineTo", i);
  context.closePath();
  if (!crossed) return;
  visit("lineTo", 4);
  visit("moveTo", 2);
  visit("lineTo", 6);
}

// Too small for an outline, a false alarm is a plus, a miss a ring and the rest are dots.
function dot(context, x, y, group) {
  if (group === ALARM) {
    context.fillRect(x - 2, y, 5, 1);
    context.fillRect(x, y - 2, 1, 5);
  } else if (group === MISS) context.strokeRect(x - 1.5, y - 1.5, 4, 4);
  else context.fillRect(x, y, 2, 2);
}

// Leaflet's canvas follows pans and zooms by itself, and calls `_draw` when they end.
const Outlines = L.Canvas.extend({
  show(marks, selected) {
    Object.assign(this, { marks, selected });
    this._frame ??= requestAnimationFrame(() => {
      this._frame = null;
      if (this._map) this._redraw();
    });
  },

  _draw() {
    if (!this.marks) return;
    const { rows, shown, groups } = this.marks;
    const [context, { min, max }] = [this._ctx, this._bounds];
    const scale = 2 ** this._map.getZoom();
    const { x: dx, y: dy } = this._map.getPixelOrigin().multiplyBy(-1);
    const styles = [...SETTINGS.styles, ...SETTINGS.classes];
    const batches = styles.map(() => ({ dots: [], outlines: [] }));
    for (const mark of shown) {
      const at = mark * ROW;
      const x = ((rows[at] + rows[at + 4]) / 2) * scale + dx;
      const y = ((rows[at + 1] + rows[at + 5]) / 2) * scale + dy;
      const size = (Math.abs(rows[at + 4] - rows[at]) + Math.abs(rows[at + 5] - rows[at + 1])) * scale;
      if (x < min.x - size || x > max.x + size || y < min.y - size || y > max.y + size) continue;
      const batch = batches[groups[mark] === PLAIN ? PLAIN + rows[at + LABEL] : groups[mark]];
      if (size < SMALLEST_OUTLINE) batch.dots.push(Math.round(x), Math.round(y));
      else batch.outlines.push(at);
    }
    // Thin lines are far quicker to stroke, and hide less of a crowd.
    const crowded = batches.reduce((sum, batch) => sum + batch.outlines.length, 0) > 3000;
    for (const index of [OTHER, HIT, ...[...styles.keys()].slice(PLAIN), MISS, ALARM]) {
      const { dots, outlines } = batches[index];
      setPen(context, { colour: styles[index].colour }, 1);
      for (let i = 0; i < dots.length; i += 2) dot(context, dots[i], dots[i + 1], index);
      setPen(context, styles[index], crowded ? 1 : 1.75);
      for (let first = 0; first < outlines.length; first += BOXES_A_PATH) {
        context.beginPath();
        for (const at of outlines.slice(first, first + BOXES_A_PATH)) {
          trace(context, rows, at, scale, dx, dy, styles[index].crossed);
        }
        context.stroke();
      }
    }
    if (this.selected === null) return;
    context.save();
    context.globalCompositeOperation = "destination-over";
    setPen(context, { colour: "#000" }, 7);
    context.beginPath();
    trace(context, rows, this.selected * ROW, scale, dx, dy, false);
    context.stroke();
    context.restore();
  },
});
