// The answers as a CSV sheet: saving one, and loading one to go on from.

const PLACE_NAMES = { 2: ["x", "y"], 4: ["x0", "y0", "x1", "y1"] };

/** With names, because a spreadsheet may read "200 152" as one number. */
function placeAsText(place) {
  return place?.map((value, i) => `${PLACE_NAMES[place.length][i]}=${value}`).join(" ") ?? "";
}

function placeIn(cell, size) {
  const place = (cell.match(/\b\d+\b/g) ?? []).map(Number);
  return PLACE_NAMES[place.length] && place.every((value, i) => value <= size[i % 2]) ? place : null;
}

/** A row for each image that is begun. Python has made each cell safe as text. */
function downloadSheet(answers) {
  const { cases, findings, model, sheet: download } = answers.data;
  const rows = cases.filter(answers.isBegun, answers).map((scan) => {
    const { place, values } = answers.of(scan);
    return [scan.cell, placeAsText(place), ...values.map((value, k) => answers.cell(k, value))];
  });
  const table = [["image", "roi", ...findings.map(({ title }) => title)], ...rows];
  if (!rows.some(([, place]) => place)) table.forEach((row) => row.splice(1, 1));
  // So that `predict` computes what this page showed. A recipe with a side channel does anyway.
  if (model?.propagates && model.diagnosisFrom !== "image") table.forEach((row, line) => row.push(line ? "yes" : model.propagateTitle));
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const lines = table.map((row) => `${row.map(quoted).join(",")}\r\n`);
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" }); // Excel needs the mark
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download }).click();
}

function csvRows(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cells = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r?\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, bare, end] of text.matchAll(cells)) {
    rows.at(-1).push(quoted?.replaceAll('""', '"') ?? bare);
    if (end !== separator) rows.push([]);
  }
  return rows.filter((row) => row.some(Boolean));
}

/** What a sheet adds to each image's answers, and what of it is not taken. No answer is replaced. */
function readSheet(text, answers) {
  const [header = [], ...rows] = csvRows(text);
  const cellIn = (row, title) => row[header.map(plain).indexOf(plain(title))] ?? "";
  const result = { changes: new Map(), strangers: 0, unread: 0, differing: 0 };
  const { findings, model } = answers.data;
  const known = ["image", "roi", model?.propagateTitle ?? "", ...findings.map(({ title }) => title)].map(plain);
  const filled = (column) => rows.filter((row) => row[column]?.trim()).length;
  result.unknown = header.flatMap((title, column) =>
    known.includes(plain(title)) || !filled(column) ? [] : [`${title} (${filled(column)})`],
  );
  const merged = (own, cell, read) => {
    if (!cell.trim()) return own;
    if (read === null) result.unread++;
    else if (own !== null && String(own) !== String(read)) result.differing++;
    return own ?? read;
  };
  for (const row of rows) {
    const scan = answers.data.cases.find(({ cell }) => plain(cell) === plain(cellIn(row, "image")));
    if (!scan) {
      result.strangers++;
      continue;
    }
    let { place, values } = result.changes.get(scan) ?? answers.of(scan);
    const roi = cellIn(row, "roi");
    if (scan.asksPlace) place = merged(place, roi, placeIn(roi, scan.size));
    for (const k of scan.asked) {
      const cell = cellIn(row, answers.data.findings[k].title);
      values[k] = merged(values[k], cell, answers.value(k, cell));
    }
    result.changes.set(scan, { place, values });
  }
  return result;
}
