// An expert's answers: kept in the browser at every change, and saved as a sheet.
//
// Each image has an entry of its own, under the page's identity, so that neither a second page nor
// a second tab can write over it. An entry holds the sheet's cells by the findings' names.

const CANNOT_TELL = -1;

class Answers {
  constructor(data) {
    this.data = data;
    this.unkept = new Map(); // the entries that the browser refused to keep
  }

  key(scan) {
    return `cbmlib ${this.data.identity} ${scan.code}`;
  }

  entry(scan) {
    try {
      return this.unkept.get(scan) ?? JSON.parse(localStorage.getItem(this.key(scan))) ?? {};
    } catch {
      return {};
    }
  }

  /** The place, and for each finding its value's position, CANNOT_TELL or null. */
  of(scan) {
    const { place = null, cells = [] } = this.entry(scan);
    const cellOf = new Map(cells);
    const values = this.data.findings.map(() => null);
    for (const k of scan.asked) {
      const finding = this.data.findings[k];
      const cell = cellOf.get(finding.name);
      if (finding.cells.includes(cell)) values[k] = finding.cells.indexOf(cell);
      else if (cell === "?") values[k] = CANNOT_TELL;
    }
    return { place: scan.asksPlace ? place : null, values };
  }

  set(scan, { place, values }) {
    const named = this.data.findings.map(({ name }, k) => [name, this.cell(k, values[k])]);
    const entry = { place, cells: named.filter(([, cell]) => cell) };
    try {
      localStorage.setItem(this.key(scan), JSON.stringify(entry));
      this.unkept.delete(scan);
    } catch {
      this.unkept.set(scan, entry);
    }
  }

  cell(k, value) {
    if (value === null) return "";
    return value === CANNOT_TELL ? "?" : this.data.findings[k].cells[value];
  }

  isBegun(scan) {
    const { place, values } = this.of(scan);
    return place !== null || values.some((value) => value !== null);
  }

  /** CSV, with a row for each image that is begun. Python has made each cell safe as text. */
  sheet() {
    const header = ["image", "roi", ...this.data.findings.map(({ title }) => title)];
    const rows = this.data.cases.filter(this.isBegun, this).map((scan) => {
      const { place, values } = this.of(scan);
      return [scan.cell, place?.join(" ") ?? "", ...values.map((value, k) => this.cell(k, value))];
    });
    const table = [header, ...rows];
    if (!rows.some(([, place]) => place)) table.forEach((row) => row.splice(1, 1));
    const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
    const lines = table.map((row) => `${row.map(quoted).join(",")}\r\n`);
    return `\ufeff${lines.join("")}`; // Excel needs the mark to see UTF-8
  }

  /** Returns the file's name. */
  download() {
    const content = this.data.kind === "label" ? "labels" : "corrections";
    const download = `${content}-${this.data.identity.slice(0, 6)}.csv`;
    const href = URL.createObjectURL(new Blob([this.sheet()], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download }).click();
    return download;
  }
}
