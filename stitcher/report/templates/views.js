// Two ways to look at the picture. Each maps between its pixels and the screen's, which count from the viewer's middle.
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const modulo = (value, period) => ((value % period) + period) % period;
const MOST_ZOOM = 8; // screen pixels along one of the picture's

class FlatView {
  x = scene.width / 2; // what is in the middle
  y = scene.height / 2;
  zoom = 0;

  // Keeps the picture in sight.
  settle(width, height) {
    const fit = Math.min(width / scene.width, height / scene.height);
    this.zoom = clamp(this.isWhole && this.zoom === this.fit ? 0 : this.zoom, fit, Math.max(MOST_ZOOM, 2 * fit));
    Object.assign(this, { width, fit, isWhole: this.zoom === fit });
    const within = (at, seen, size) => (seen < size ? clamp(at, seen / 2, size - seen / 2) : size / 2);
    this.x = scene.isClosed ? modulo(this.x, scene.width) : within(this.x, width / this.zoom, scene.width);
    this.y = within(this.y, height / this.zoom, scene.height);
  }

  pictureAt(x, y) {
    return [this.x + x / this.zoom, this.y + y / this.zoom];
  }

  // Calls `draw` in the picture's coordinates, once for each copy of a full circle that is in sight.
  #eachCopy(context, draw) {
    const [first, last] = [-1, 1].map((side) => Math.floor(this.pictureAt((side * this.width) / 2, 0)[0] / scene.width));
    for (let copy = scene.isClosed ? first : 0; copy <= (scene.isClosed ? last : 0); copy++) {
      context.save();
      context.scale(this.zoom, this.zoom);
      context.translate(copy * scene.width - this.x, -this.y);
      draw();
      context.restore();
    }
  }

  paint(context, source, crops) {
    // A whole screen pixel to spare, or a hairline would show where two copies meet.
    const spare = scene.isClosed ? 1 / this.zoom : 0;
    const [width, height] = [source.width * scene.factor, source.height * scene.factor];
    this.#eachCopy(context, () => {
      if (spare) context.drawImage(source, source.width - 1, 0, 1, source.height, width - spare, 0, scene.width - width + 2 * spare, height);
      context.drawImage(source, 0, 0, width, height);
      for (const { image, box } of crops) context.drawImage(image, ...box);
    });
  }

  trace(context, lines) {
    this.#eachCopy(context, () => lines.forEach((line) => addLine(context, line)));
  }
}

function addLine(path, line) {
  path.moveTo(line[0], line[1]);
  for (let k = 2; k < line.length; k += 2) path.lineTo(line[k], line[k + 1]);
}

// For the projections whose x is the longitude: y in their plane from the latitude, and back.
const LATITUDES = {
  spherical: [(angle) => angle, (y) => y],
  cylindrical: [Math.tan, Math.atan],
  mercator: [(angle) => Math.asinh(Math.tan(angle)), (y) => Math.atan(Math.sinh(y))],
}[scene.projection];

// Drawn pixel by pixel: WebGL is often switched off, and its textures may be narrower than the picture.
class PerspectiveView {
  x = scene.width / 2;
  y = scene.horizon;
  zoom = 0;
  isWhole = false;
  #source;
  #pixels;

  settle(width, height) {
    const widest = Math.max(width, height) / 2.4 / scene.scale; // 100° across
    this.zoom = clamp(this.zoom, widest, Math.max(MOST_ZOOM, widest));
    this.x = scene.isClosed ? modulo(this.x, scene.width) : clamp(this.x, 0, scene.width);
    this.y = clamp(this.y, 0, scene.height);
    const pitch = LATITUDES[1]((this.y - scene.horizon) / scene.scale);
    Object.assign(this, { width, height, focal: this.zoom * scene.scale, sin: Math.sin(pitch), cos: Math.cos(pitch) });
  }

  pictureAt(x, y) {
    const down = y * this.cos + this.focal * this.sin, ahead = this.focal * this.cos - y * this.sin;
    const latitude = Math.atan2(down, Math.sqrt(x * x + ahead * ahead));
    return [this.x + Math.atan2(x, ahead) * scene.scale, scene.horizon + LATITUDES[0](latitude) * scene.scale];
  }

  // Null behind the viewer.
  #screenAt(x, y) {
    const longitude = (x - this.x) / scene.scale, latitude = LATITUDES[1]((y - scene.horizon) / scene.scale);
    const down = Math.sin(latitude), ahead = Math.cos(longitude) * Math.cos(latitude);
    const depth = (ahead * this.cos + down * this.sin) / this.focal;
    if (depth * this.focal < 0.1) return null;
    return [(Math.sin(longitude) * Math.cos(latitude)) / depth, (down * this.cos - ahead * this.sin) / depth];
  }

  paint(context, source, crops, isMoving) {
    if (this.#source !== source) {
      const copy = contextOf(source.width, source.height);
      copy.drawImage(source, 0, 0);
      [this.#source, this.#pixels] = [source, copy.getImageData(0, 0, source.width, source.height).data];
    }
    const step = isMoving ? 2 : 1 / Math.min(devicePixelRatio, 1.5);
    const frame = new ImageData(2 * Math.ceil(this.width / step / 2), Math.ceil(this.height / step));
    const [pixels, out, { width, height }, half] = [this.#pixels, frame.data, source, frame.width / 2];
    const [across, isClosed] = [scene.isClosed ? width / scene.width : 1 / scene.factor, scene.isClosed];
    const sample = (x, y, to) => {
      if (y < 0 || y > scene.height || (!isClosed && (x < 0 || x > scene.width))) return;
      x = isClosed ? x * across - 0.5 + width : clamp(x * across - 0.5, 0, width - 1);
      y = clamp(y / scene.factor - 0.5, 0, height - 1);
      const column = x | 0, row = y | 0, right = x - column, down = y - row, below = row < height - 1 ? 4 * width : 0;
      const a = 4 * (row * width + (column % width)), b = 4 * (row * width + ((column + 1) % width));
      for (let k = 0; k < 3; k++) {
        const upper = pixels[a + k] + (pixels[b + k] - pixels[a + k]) * right;
        const lower = pixels[a + below + k] + (pixels[b + below + k] - pixels[a + below + k]) * right;
        out[to + k] = upper + (lower - upper) * down;
      }
      out[to + 3] = 255;
    };
    for (let row = 0; row < frame.height; row++) {
      for (let column = 0; column < half; column++) { // the left half mirrors the right
        const [x, y] = this.pictureAt((column + 0.5) * step, (row + 0.5 - frame.height / 2) * step);
        sample(x, y, 4 * (row * frame.width + half + column));
        sample(2 * this.x - x, y, 4 * (row * frame.width + half - 1 - column));
      }
    }
    const drawn = contextOf(frame.width, frame.height), size = [frame.width * step, frame.height * step];
    drawn.putImageData(frame, 0, 0);
    context.drawImage(drawn.canvas, -size[0] / 2, -size[1] / 2, ...size);
  }

  trace(context, lines) {
    for (const line of lines) {
      let isDown = false;
      for (let k = 2; k < line.length; k += 2) {
        const [x, y, dx, dy] = [line[k - 2], line[k - 1], line[k] - line[k - 2], line[k + 1] - line[k - 1]];
        const steps = Math.ceil(Math.hypot(dx, dy) / scene.scale / 0.02) || 1; // a straight line bends here
        for (let step = 0; step <= steps; step++) {
          const point = this.#screenAt(x + (dx * step) / steps, y + (dy * step) / steps);
          if (point) context[isDown ? "lineTo" : "moveTo"](...point);
          isDown = Boolean(point);
        }
      }
    }
  }
}

function contextOf(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height }).getContext("2d");
}
