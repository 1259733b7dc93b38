// An expert's answers, which the browser keeps at every change.
//
// Each image has an entry of its own, under the page's identity, so that neither a second page nor
// a second tab can write over it. An entry holds the sheet's cells by the findings' names.

const CANNOT_TELL = -1;
const plain = (cell) => cell.trim().replace(/^'/, "").toLowerCase();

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
    for (const k of scan.asked) values[k] = this.value(k, cellOf.get(this.data.findings[k].name));
    return { place: scan.asksPlace ? place : null, values };
  }

  /** What an earlier page of this identity asked, and this one does not, stays as it is. */
  set(scan, { place, values }) {
    const earlier = this.entry(scan);
    const cellOf = new Map(earlier.cells);
    for (const k of scan.asked) cellOf.set(this.data.findings[k].name, this.cell(k, values[k]));
    const cells = [...cellOf].filter(([, cell]) => cell);
    const entry = { place: scan.asksPlace ? place : earlier.place, cells };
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

  value(k, cell = "") {
    if (plain(cell) === "?") return CANNOT_TELL;
    const position = this.data.findings[k].cells.map(plain).indexOf(plain(cell));
    return position < 0 ? null : position;
  }

  isBegun(scan) {
    const { place, values } = this.of(scan);
    return place !== null || values.some((value) => value !== null);
  }
}
