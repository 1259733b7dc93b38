// Draws a scan, and the concepts' maps over it, as pages/case.py does.

/** Puts a canvas in the place of a picture that Python drew. */
function canvasFor(picture) {
  const canvas = document.createElement("canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", picture.alt);
  picture.replaceWith(canvas);
  return canvas;
}

/** Sizing a canvas clears it, so a scan that has not loaded yet leaves no earlier one on show. */
function drawScan(canvas, image, [width, height]) {
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
}

/** A map comes as one byte for each place. It covers the part of the scan that the model sees. */
function drawMap(canvas, map, fading, seenPart, { grid: [down, across], tints }) {
  const small = Object.assign(document.createElement("canvas"), { width: across, height: down });
  const colors = [...atob(map)].flatMap((place) => tints[Math.round(fading * place.charCodeAt(0))]);
  small.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colors), across), 0, 0);
  const [left, top, right, bottom] = seenPart;
  const { width, height } = canvas;
  const place = [left * width, top * height, (right - left) * width, (bottom - top) * height];
  canvas.getContext("2d").drawImage(small, ...place);
}
